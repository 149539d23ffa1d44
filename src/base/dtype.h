/* Element types as files hold them, and shapes. */
#ifndef STASH_BASE_DTYPE_H
#define STASH_BASE_DTYPE_H

#include "arraystash.h"

#define STASH_NUMERIC_END (STASH_COMPLEX128 + 1)

typedef struct stash_field stash_field;

typedef struct stash_type {
    stash_dtype dtype;
    size_t size;
    const char *name;  /* as stash_array's type_name: it describes the little-endian form */
    size_t swap_width; /* big-endian: the bytes in each unit to reverse; for a record, 1 if any */
    size_t field_count;
    const stash_field *fields;
} stash_type;

struct stash_field {
    const char *name;
    const stash_type *type;
    size_t offset;
    size_t count; /* the product of its shape */
    int rank;
    const uint64_t *shape;
};

/* NULL for the types that need more than a stash_dtype to describe them. */
const stash_type *stash_type_of(stash_dtype dtype);
/* NumPy's spelling, such as "<f4"; NULL where npy has none. */
const char *stash_type_descr(const stash_type *type);
/* Equal but for byte order. */
bool stash_type_same(const stash_type *a, const stash_type *b);

static inline bool stash_is_numeric(stash_dtype dtype)
{
    return dtype >= STASH_BOOL && dtype < STASH_NUMERIC_END;
}

static inline bool stash_is_signed(stash_dtype dtype)
{
    return dtype >= STASH_INT8 && dtype <= STASH_INT64;
}

static inline bool stash_is_integer(stash_dtype dtype)
{
    return dtype >= STASH_INT8 && dtype <= STASH_UINT64;
}

static inline bool stash_is_float(stash_dtype dtype)
{
    return dtype >= STASH_FLOAT16 && dtype <= STASH_FLOAT4_E2M1FN;
}

static inline bool stash_is_complex(stash_dtype dtype)
{
    return dtype == STASH_COMPLEX64 || dtype == STASH_COMPLEX128;
}

/* Of a number wider than a byte. */
static inline stash_type stash_type_big_endian(const stash_type *native)
{
    stash_type swapped = *native;
    swapped.swap_width = native->size / (stash_is_complex(native->dtype) ? 2 : 1);
    return swapped;
}

/* Finds the type that holds all those added, as numpy.result_type does. Zero is an empty set. */
typedef struct stash_type_set {
    const stash_type *common;
    uint32_t numeric; /* a bit for each dtype: the answer depends on all of them at once */
} stash_type_set;

/* False, and no change, if the types have nothing in common. */
bool stash_type_set_add(stash_type_set *set, const stash_type *type);

/* False if the bytes would pass INT64_MAX, even where a zero extent leaves none. */
bool stash_shape_bytes(const uint64_t *shape, int rank, size_t item_size, uint64_t *bytes);
bool stash_shape_equal(const uint64_t *a, int a_rank, const uint64_t *b, int b_rank);

typedef struct stash_shape_text {
    char text[STASH_MAX_RANK * 22 + 8];
} stash_shape_text;

/* As Python prints a tuple. */
stash_shape_text stash_show_shape(const uint64_t *shape, int rank);

#endif
