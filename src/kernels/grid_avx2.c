#include "kernels/grid.h"

#if defined(__x86_64__)

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

/* For each width: the bytes that hold each number, and the shifts that bring it to the top and
 * back. */
static struct layout {
    _Alignas(32) uint8_t bytes[32];
    uint32_t up[8];
    uint32_t down[8];
    uint32_t unused[8]; /* makes the size a power of two */
} layouts[16];

static inline __attribute__((always_inline)) AVX2 void unpack_as(const stash_grid_groups *g,
                                                                 uint32_t *integers,
                                                                 uint8_t *floats, bool adds_last,
                                                                 bool has_lag)
{
    const uint8_t *bits = g->bits;
    const uint8_t *widths = g->widths;
    const uint32_t *above = integers - g->lag;
    size_t count = g->count;
    __m256 step = _mm256_set1_ps(g->step);
    __m256i carry = _mm256_setzero_si256();
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++) {
        size_t width = widths[i / 2] >> 4 * (i % 2) & 15;
        const __m256i *layout = (const __m256i *)&layouts[width];
        __m256i x = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)bits));
        x = _mm256_srav_epi32(_mm256_sllv_epi32(_mm256_shuffle_epi8(x, layout[0]), layout[1]),
                              layout[2]);
        bits += width;
        if (adds_last) {
            x = _mm256_add_epi32(x, _mm256_slli_si256(x, 4));
            x = _mm256_add_epi32(x, _mm256_slli_si256(x, 8));
            __m256i halves = _mm256_shuffle_epi32(x, 0xFF);
            __m256i swapped = _mm256_permute2x128_si256(halves, halves, 1);
            x = _mm256_add_epi32(x, _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xF0));
            x = _mm256_add_epi32(x, carry);
            carry = _mm256_add_epi32(carry, _mm256_add_epi32(halves, swapped));
        }
        if (has_lag) {
            x = _mm256_add_epi32(x, _mm256_loadu_si256((const __m256i_u *)(above + 8 * i)));
            _mm256_storeu_si256((__m256i_u *)(integers + 8 * i), x);
        }
        _mm256_storeu_ps((float *)(floats + 32 * i), _mm256_mul_ps(_mm256_cvtepi32_ps(x), step));
    }
}

static AVX2 void unpack(const stash_grid_groups *groups, uint32_t *integers, uint8_t *floats)
{
    if (groups->adds_last && groups->lag > 0)
        unpack_as(groups, integers, floats, true, true);
    else
        unpack_as(groups, integers, floats, groups->adds_last, groups->lag > 0);
}

stash_grid_kernel stash_grid_avx2(void)
{
    for (uint32_t width = 0; width < 16; width++) {
        for (uint32_t i = 0; i < 8; i++) {
            for (uint32_t byte = 0; byte < 4; byte++)
                layouts[width].bytes[4 * i + byte] = (uint8_t)((i * width / 8 + byte) % 16);
            layouts[width].up[i] = 32 - width - i * width % 8;
            layouts[width].down[i] = 32 - width;
        }
    }
    return unpack;
}

#else

stash_grid_kernel stash_grid_avx2(void)
{
    return NULL;
}

#endif
