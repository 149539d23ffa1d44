/* What the linker's --wrap puts in the place of the library's own functions. */
#include "fuzz.h"

#include "base/limits.h"
#include "base/memory.h"
#include "kernels/kernels.h"

#include <zlib.h>

/* The header comes with the sanitisers' runtime, which clang-tidy may be installed without. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start))
#endif

/* Exported, since the linker also wraps what shared libraries ask of zlib. */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    STASH_API type __wrap_##name(__VA_ARGS__);                                                     \
    type __wrap_##name(__VA_ARGS__)

/* Every checksum comes out as this, which the seeds hold too, so a mutation passes its check. */
#define ANY_CHECKSUM 0xC5C5C5C5U

static uint32_t (*true_crc32c)(uint32_t crc, const void *data, size_t size);

/* Only keys are this short, and their hashes should still differ. */
static uint32_t any_crc32c(uint32_t crc, const void *data, size_t size)
{
    fuzz_touch(data, size);
    return crc == 0 && size < 8 ? true_crc32c(crc, data, size) : ANY_CHECKSUM;
}

WRAP(const stash_kernels *, stash_kernels_get, void)
{
    static stash_kernels kernels;
    if (!true_crc32c) {
        kernels = *__real_stash_kernels_get();
        true_crc32c = kernels.crc32c;
        kernels.crc32c = any_crc32c;
    }
    return &kernels;
}

WRAP(uLong, crc32_z, uLong crc, const Bytef *data, z_size_t size)
{
    fuzz_touch(data, size);
    return ANY_CHECKSUM;
}

WRAP(uLong, crc32_combine, uLong first, uLong second, z_off_t second_size)
{
    return ANY_CHECKSUM;
}

/* zlib checks gzip's own checksum. */
WRAP(int, inflateInit2_, z_streamp stream, int window_bits, const char *version, int size)
{
    int result = __real_inflateInit2_(stream, window_bits, version, size);
    return result == Z_OK ? inflateValidate(stream, 0) : result;
}

/* The limits on what a few bytes may decode to shrink, so that any large allocation is a fault. */
WRAP(stash_status, stash_check_limit, stash_limit limit, uint64_t value, const char *path,
     stash_error *err)
{
    uint64_t factor = limit == STASH_LIMIT_CHUNK ? 2048 : limit == STASH_LIMIT_EXPANSION ? 256 : 1;
    return __real_stash_check_limit(limit, stash_mul(&value, value, factor) ? value : UINT64_MAX,
                                    path, err);
}

/* To ASan an arena is one block, so each piece gets a poisoned gap after it. */
enum { GAP = 16 };

/* An arena may lie on the stack. */
static void unpoison(void *gap)
{
    ASAN_UNPOISON_MEMORY_REGION(gap, GAP);
}

WRAP(void *, stash_arena_alloc, stash_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (!stash_mul(&bytes, count, size) || bytes > SIZE_MAX / 2)
        return NULL;
    uint8_t *piece = __real_stash_arena_alloc(arena, bytes + GAP, 1);
    if (!piece || !stash_arena_defer(arena, unpoison, piece + bytes))
        return NULL;
    ASAN_POISON_MEMORY_REGION(piece + bytes, GAP);
    return piece;
}

WRAP(void *, stash_arena_copy, stash_arena *arena, const void *data, size_t size)
{
    void *copy = __wrap_stash_arena_alloc(arena, size + 1, 1);
    return copy && size > 0 ? memcpy(copy, data, size) : copy;
}
