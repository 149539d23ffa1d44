/* Arrays and values, between C and Python. */
#include "native.h"

/* Owns a stash_array, and lends its bytes through the buffer protocol. */
typedef struct buffer {
    PyObject base;
    stash_array array;
    size_t extent;
    PyObject *keep; /* of a view, which is read-only; else NULL */
} buffer;

static PyTypeObject *buffer_type;

static int buffer_get(PyObject *object, Py_buffer *view, int flags)
{
    buffer *self = (buffer *)object;
    return PyBuffer_FillInfo(view, object, self->array.data, (Py_ssize_t)self->extent,
                             self->keep != NULL, flags);
}

static void buffer_dealloc(PyObject *object)
{
    buffer *self = (buffer *)object;
    PyTypeObject *type = Py_TYPE(object);
    stash_array_release(&self->array);
    Py_XDECREF(self->keep);
    PyObject_Free(object);
    Py_DECREF(type);
}

int add_buffer_type(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)buffer_get}, {Py_tp_dealloc, (void *)buffer_dealloc}, {0}};
    static PyType_Spec spec = {"arraystash._native.Buffer", sizeof(buffer), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    buffer_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return buffer_type ? PyModule_AddType(module, buffer_type) : -1;
}

PyObject *shape_to_python(const uint64_t *shape, int rank)
{
    PyObject *tuple = PyTuple_New(rank);
    for (int i = 0; tuple && i < rank; i++) {
        PyObject *extent = PyLong_FromUnsignedLongLong(shape[i]);
        if (!extent || PyTuple_SetItem(tuple, i, extent) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool shape_from_python(PyObject *tuple, uint64_t *shape, int *rank)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > STASH_MAX_RANK) {
        stash_error err = {STASH_LIMIT};
        PyOS_snprintf(err.message, sizeof err.message,
                      "an array's rank is %zd, over the limit of %d, which cannot be raised", count,
                      STASH_MAX_RANK);
        return raise_error(&err);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t extent = PyNumber_AsSsize_t(PyTuple_GetItem(tuple, i), PyExc_ValueError);
        if (extent < 0)
            return PyErr_Occurred()
                       ? false
                       : PyErr_Format(PyExc_ValueError, "the shape %R is negative", tuple);
        shape[i] = (uint64_t)extent;
    }
    *rank = (int)count;
    return count >= 0;
}

static PyObject *own(stash_array *array, size_t extent, PyObject *keep)
{
    buffer *made = PyObject_New(buffer, buffer_type);
    if (!made) {
        stash_array_release(array);
        return NULL;
    }
    made->array = *array;
    made->extent = extent;
    made->keep = Py_XNewRef(keep);
    *array = (stash_array){0};
    const char *type_name = made->array.type_name;
    return Py_BuildValue("(NsN)", made, type_name,
                         shape_to_python(made->array.shape, made->array.rank));
}

PyObject *array_to_python(stash_array *array)
{
    return own(array, array->bytes, NULL);
}

PyObject *view_to_python(stash_array *array, const int64_t *strides, PyObject *keep)
{
    int rank = array->rank;
    size_t extent = array->item_size;
    for (int i = 0; i < rank; i++)
        extent += (array->shape[i] - 1) * (size_t)strides[i];
    PyObject *described = own(array, array->bytes > 0 ? extent : 0, keep);
    return described
               ? Py_BuildValue("(NN)", described, shape_to_python((const uint64_t *)strides, rank))
               : NULL;
}

static PyObject *dict_to_python(const stash_value *value, PyObject *wrap)
{
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < stash_value_count(value); i++) {
        PyObject *key = value_to_python(stash_value_key_at(value, i), wrap);
        PyObject *member = key ? value_to_python(stash_value_at(value, i), wrap) : NULL;
        if (!member || PyDict_SetItem(dict, key, member) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return dict;
}

static PyObject *sequence_to_python(const stash_value *value, PyObject *wrap, bool is_tuple)
{
    Py_ssize_t count = (Py_ssize_t)stash_value_count(value);
    PyObject *sequence = is_tuple ? PyTuple_New(count) : PyList_New(count);
    for (Py_ssize_t i = 0; sequence && i < count; i++) {
        PyObject *element = value_to_python(stash_value_at(value, (size_t)i), wrap);
        if (!element || (is_tuple ? PyTuple_SetItem : PyList_SetItem)(sequence, i, element) < 0)
            Py_CLEAR(sequence);
    }
    return sequence;
}

static PyObject *wrapped_array(stash_array *array, PyObject *wrap)
{
    PyObject *described = array_to_python(array);
    PyObject *wrapped = described ? PyObject_CallObject(wrap, described) : NULL;
    Py_XDECREF(described);
    return wrapped;
}

PyObject *value_to_python(const stash_value *value, PyObject *wrap)
{
    size_t size;
    const char *text = stash_value_text(value, &size);
    stash_kind kind = stash_value_kind(value);
    switch (kind) {
    case STASH_KIND_BOOL:
        return PyBool_FromLong(stash_value_int(value) != 0);
    case STASH_KIND_INT:
        return PyLong_FromLongLong(stash_value_int(value));
    case STASH_KIND_FLOAT:
        return PyFloat_FromDouble(stash_value_float(value));
    case STASH_KIND_TEXT:
        return key_to_python(text, size);
    case STASH_KIND_BYTES:
        return PyBytes_FromStringAndSize(text, (Py_ssize_t)size);
    case STASH_KIND_LIST:
    case STASH_KIND_TUPLE:
        return sequence_to_python(value, wrap, kind == STASH_KIND_TUPLE);
    case STASH_KIND_DICT:
        return dict_to_python(value, wrap);
    case STASH_KIND_ARRAY:
        return wrapped_array(stash_value_array(value), wrap);
    default:
        Py_RETURN_NONE;
    }
}

bool borrow_array(PyObject *described, bool writable, lent_array *lent)
{
    PyObject *object;
    PyObject *shape;
    stash_array *array = &lent->array;
    *array = (stash_array){0};
    if (!PyArg_ParseTuple(described, "OsO", &object, &array->type_name, &shape) ||
        !shape_from_python(shape, array->shape, &array->rank) ||
        PyObject_GetBuffer(object, &lent->buffer, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0)
        return false;
    array->data = lent->buffer.buf;
    return true;
}
