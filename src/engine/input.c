#include "engine/input.h"

#include "base/limits.h"
#include "codecs/descr.h"
#include "engine/request.h"

stash_status stash_input_type(const char *subject, const stash_array *array, stash_arena *arena,
                              const stash_type **type, stash_error *err)
{
    *type = stash_type_of(array->dtype);
    if (array->type_name)
        STASH_TRY(stash_type_from_name(array->type_name, arena, type, err));
    if (!*type || (*type)->swap_width || array->rank < 0)
        return stash_fail(err, STASH_INVALID,
                          "%s: an array needs a rank and a type in the machine's byte order",
                          subject);
    return stash_check_limit(STASH_LIMIT_RANK, (uint64_t)array->rank, subject, err);
}

stash_status stash_input_size(const char *subject, const stash_array *array, const stash_type *type,
                              uint64_t *bytes, stash_error *err)
{
    if (!stash_shape_bytes(array->shape, array->rank, type->size, bytes) ||
        (*bytes > 0 && !array->data))
        return stash_fail(err, STASH_INVALID,
                          "%s: an array of shape %s is too large, or has no data", subject,
                          stash_show_shape(array->shape, array->rank).text);
    return STASH_OK;
}

stash_status stash_input_array(const char *subject, const stash_array *given, stash_arena *arena,
                               stash_array *array, const stash_type **type, stash_error *err)
{
    uint64_t bytes;
    STASH_TRY(stash_input_type(subject, given, arena, type, err));
    STASH_TRY(stash_input_size(subject, given, *type, &bytes, err));
    STASH_TRY(stash_array_describe(array, *type, given->rank, given->shape, subject, err));
    array->data = given->data;
    return STASH_OK;
}
