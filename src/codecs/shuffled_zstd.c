#include "codecs/shuffled_zstd.h"

#ifdef STASH_HAVE_ZSTD

#include <zstd.h>

stash_status stash_zstd_check(const char *path, stash_error *err)
{
    return STASH_OK;
}

static inline __attribute__((always_inline)) void regroup_as(uint8_t *restrict out,
                                                             const uint8_t *restrict in,
                                                             size_t count, size_t size, bool splits)
{
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < size; byte++)
            out[splits ? byte * count + i : i * size + byte] =
                in[splits ? i * size + byte : byte * count + i];
}

/* A constant size lets the compiler use SIMD. */
static inline __attribute__((always_inline)) void regroup(uint8_t *out, const uint8_t *in,
                                                          size_t count, size_t size, bool splits)
{
    if (size == 2)
        regroup_as(out, in, count, 2, splits);
    else if (size == 4)
        regroup_as(out, in, count, 4, splits);
    else if (size == 8)
        regroup_as(out, in, count, 8, splits);
    else
        regroup_as(out, in, count, size, splits);
}

bool stash_zstd_encode(stash_zstd *z, const uint8_t *items, size_t count, size_t item_size,
                       stash_buffer *out)
{
    size_t size = count * item_size;
    size_t room = ZSTD_compressBound(size);
    if (!z->encoder)
        z->encoder = ZSTD_createCCtx();
    if (!z->encoder || !stash_buffer_reserve(&z->shuffled, size) ||
        !stash_buffer_reserve(out, out->size + room))
        return false;
    regroup(z->shuffled.data, items, count, item_size, true);
    size_t made = ZSTD_compressCCtx(z->encoder, out->data + out->size, room, z->shuffled.data, size,
                                    ZSTD_CLEVEL_DEFAULT);
    out->size += ZSTD_isError(made) ? 0 : made;
    return !ZSTD_isError(made);
}

stash_status stash_zstd_decode(stash_zstd *z, const uint8_t *frame, size_t size, uint8_t *items,
                               size_t count, size_t item_size)
{
    if (!z->decoder)
        z->decoder = ZSTD_createDCtx();
    if (!z->decoder || !stash_buffer_reserve(&z->shuffled, count * item_size))
        return STASH_NO_MEMORY;
    if (ZSTD_decompressDCtx(z->decoder, z->shuffled.data, count * item_size, frame, size) !=
        count * item_size)
        return STASH_CORRUPT;
    regroup(items, z->shuffled.data, count, item_size, false);
    return STASH_OK;
}

void stash_zstd_free(stash_zstd *z)
{
    ZSTD_freeCCtx(z->encoder);
    ZSTD_freeDCtx(z->decoder);
    stash_buffer_free(&z->shuffled);
    *z = (stash_zstd){0};
}

#else

stash_status stash_zstd_check(const char *path, stash_error *err)
{
    return stash_fail(err, STASH_UNSUPPORTED,
                      "%s: this build has no zstd; install libzstd-dev and build it again", path);
}

bool stash_zstd_encode(stash_zstd *z, const uint8_t *items, size_t count, size_t item_size,
                       stash_buffer *out)
{
    return false;
}

stash_status stash_zstd_decode(stash_zstd *z, const uint8_t *frame, size_t size, uint8_t *items,
                               size_t count, size_t item_size)
{
    return STASH_UNSUPPORTED;
}

void stash_zstd_free(stash_zstd *z)
{
}

#endif
