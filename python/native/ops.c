/* Converting, verifying and comparing. Each gives its report as a dict. */
#include "native.h"

static PyObject *convert(PyObject *module, PyObject *args)
{
    PyObject *capsule, *target, *manifest;
    const char *dtype;
    int skips_damaged;
    write_call call;
    stash_convert_options options = {.struct_size = sizeof options, .write = &call.options};
    if (!PyArg_ParseTuple(args, "OOzzpO", &capsule, &target, &dtype, &options.field, &skips_damaged,
                          &manifest))
        return NULL;
    const stash_store *store = PyCapsule_GetPointer(capsule, STORE);
    options.dtype = dtype && stash_dtype_from_name(dtype) == STASH_AS_STORED
                        ? STASH_OPAQUE
                        : stash_dtype_from_name(dtype);
    options.skips_damaged = skips_damaged;
    if (!store || (manifest != Py_None && !(options.manifest = PyBytes_AsString(manifest))) ||
        !parse_write(&call, target))
        return NULL;
    stash_value *report;
    stash_error err;
    stash_status status;
    RELEASED(status, stash_convert(store, call.path, &options, &report, &err));
    release_value(&call.metadata);
    return hand_over_value(report, status, &err, NULL);
}

static PyObject *verify(PyObject *module, PyObject *args)
{
    PyObject *opening;
    int rebuilds_index;
    open_call call;
    if (!PyArg_ParseTuple(args, "Op", &opening, &rebuilds_index) || !parse_open(&call, opening))
        return NULL;
    stash_verify_options options = {sizeof options, rebuilds_index, check_signals};
    stash_value *report;
    stash_error err;
    stash_status status;
    RELEASED(status,
             stash_verify(call.sources, call.count, &call.options, &options, &report, &err));
    PyMem_Free(call.sources);
    return hand_over_value(report, status, &err, NULL);
}

static PyObject *diff(PyObject *module, PyObject *args)
{
    PyObject *first, *second;
    stash_diff_options options = {.struct_size = sizeof options, .progress = check_signals};
    if (!PyArg_ParseTuple(args, "OOdz", &first, &second, &options.tolerance, &options.field))
        return NULL;
    const stash_store *a = PyCapsule_GetPointer(first, STORE);
    const stash_store *b = a ? PyCapsule_GetPointer(second, STORE) : NULL;
    if (!b)
        return NULL;
    stash_value *report;
    stash_error err;
    stash_status status;
    RELEASED(status, stash_diff(a, b, &options, &report, &err));
    return hand_over_value(report, status, &err, NULL);
}

PyMethodDef ops_functions[] = {
    {"convert", convert, METH_VARARGS},
    {"verify", verify, METH_VARARGS},
    {"diff", diff, METH_VARARGS},
    {NULL},
};
