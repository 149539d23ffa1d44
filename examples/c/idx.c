/* A format from outside the library: IDX, in which MNIST comes. Its header is two zero bytes, a
 * type code, the rank, and a uint32 for each extent. Those and the values are big-endian. */
#include "idx.h"

#include <arraystash_plugin.h>

static stash_dtype dtype_of(const stash_file_head *file)
{
    static const stash_dtype by_code[256] = {[0x08] = STASH_UINT8,   [0x09] = STASH_INT8,
                                             [0x0B] = STASH_INT16,   [0x0C] = STASH_INT32,
                                             [0x0D] = STASH_FLOAT32, [0x0E] = STASH_FLOAT64};
    bool has_zeros = file->byte_count >= 4 && file->bytes[0] == 0 && file->bytes[1] == 0;
    return has_zeros ? by_code[file->bytes[2]] : STASH_AS_STORED;
}

/* Three bytes are too few to call magic. */
static stash_format_bid idx_bid(void *context, const stash_file_head *file)
{
    return dtype_of(file) != STASH_AS_STORED ? STASH_BID_PLAUSIBLE : STASH_BID_NONE;
}

static stash_status idx_open(void *context, const stash_file_head *file, stash_listing *listing)
{
    if (dtype_of(file) == STASH_AS_STORED)
        return stash_listing_fail(listing, STASH_CORRUPT, "it starts with no IDX type code");
    size_t rank = file->bytes[3];
    uint8_t extents[UINT8_MAX][4];
    uint64_t shape[UINT8_MAX] = {0};
    stash_status status = stash_listing_read(listing, 4, 4 * rank, extents);
    if (status != STASH_OK)
        return status;
    for (size_t axis = 0; axis < rank; axis++)
        for (size_t i = 0; i < 4; i++)
            shape[axis] = shape[axis] << 8 | extents[axis][i];
    /* The library checks the rank, and that the file is long enough. */
    return stash_listing_add(
        listing, &(stash_listed_array){sizeof(stash_listed_array), .dtype = dtype_of(file),
                                       .rank = (int)rank, .shape = shape, .offset = 4 + 4 * rank,
                                       .is_big_endian = true});
}

stash_status idx_register(stash_error *err)
{
    static const char *const suffixes[] = {".idx1-ubyte", ".idx3-ubyte", NULL};
    stash_format_plugin plugin = {.struct_size = sizeof plugin,
                                  .name = "mnist",
                                  .suffixes = suffixes,
                                  .bid = idx_bid,
                                  .open = idx_open,
                                  .has_one_array = true};
    return stash_format_register(&plugin, err);
}
