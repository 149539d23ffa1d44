/* Every tier against plain C, bit for bit. The Python tests compare plain C with NumPy. */
#include "support.h"

#include "base/random.h"
#include "kernels/kernels.h"

enum { GUARD = 64, MOST = 65536 + 7 };

static stash_kernels scalar;
static stash_kernels simd;
static uint8_t input[16 * MOST + GUARD];
static uint8_t expected[16 * MOST + 3 * GUARD];
static uint8_t found[sizeof expected];
static const size_t counts[] = {0, 1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 100, 128, 513, 1031};

static void need_simd(void)
{
    stash_kernels_fill_scalar(&scalar);
    stash_kernels_fill_scalar(&simd);
    if (!stash_kernels_fill_avx2(&simd))
        skip();
}

static void randomise(uint64_t seed)
{
    for (size_t i = 0; i + 8 <= sizeof input; i += 8)
        memcpy(input + i, &(uint64_t){stash_mix(seed + i)}, 8);
}

static size_t clear(size_t size)
{
    size += (size_t)3 * GUARD;
    memset(expected, 0xA5, size);
    memset(found, 0xA5, size);
    return size;
}

static void compare_cast(stash_dtype to, stash_dtype from, size_t count, size_t shift)
{
    size_t size = clear(count * stash_dtype_size(to));
    stash_cast_with(&scalar, expected + GUARD + shift, to, input + shift, from, count);
    stash_cast_with(&simd, found + GUARD + shift, to, input + shift, from, count);
    assert_memory_equal(found, expected, size);
    assert_int_equal(expected[GUARD + shift - 1], 0xA5);
    assert_int_equal(expected[GUARD + shift + count * stash_dtype_size(to)], 0xA5);
    if (to == STASH_FLOAT32 && simd.stream_to_float32[from]) {
        memset(found, 0xA5, size);
        simd.stream_to_float32[from](found + GUARD + shift, input + shift, count);
        assert_memory_equal(found, expected, size);
    }
}

static void casts_agree_at_odd_lengths_and_alignments(void **state)
{
    need_simd();
    randomise(1);
    for (stash_dtype from = STASH_BOOL; from < STASH_NUMERIC_END; from++)
        for (stash_dtype to = STASH_BOOL; to < STASH_NUMERIC_END; to++)
            for (size_t i = 0; i < COUNT(counts); i++)
                compare_cast(to, from, counts[i], i % 5);
}

static void casts_agree_on_every_narrow_value(void **state)
{
    need_simd();
    for (size_t i = 0; i < MOST; i++)
        memcpy(input + 2 * i, &(uint16_t){(uint16_t)i}, 2);
    for (stash_dtype from = STASH_BOOL; from < STASH_NUMERIC_END; from++)
        if (stash_dtype_size(from) <= 2)
            compare_cast(STASH_FLOAT32, from, MOST, 0);
    randomise(2);
    compare_cast(STASH_FLOAT16, STASH_FLOAT32, MOST, 0);
    compare_cast(STASH_BFLOAT16, STASH_FLOAT32, MOST, 0);
}

static void compare_unit(stash_dtype from, size_t count, size_t shift)
{
    const size_t rows = 3;
    size_t stride = count * stash_dtype_size(from) + 4;
    size_t size = clear(rows * count * 4);
    for (size_t row = 0; row < rows; row++) {
        uint8_t *out = expected + GUARD + shift + row * count * 4;
        scalar.to_float32[from](out, input + shift + row * stride, count);
        scalar.to_unit_float32[STASH_FLOAT32](out, out, count, 1, 0);
    }
    simd.to_unit_float32[from](found + GUARD + shift, input + shift, count, rows, stride);
    assert_memory_equal(found, expected, size);
}

static void norms_agree(void **state)
{
    need_simd();
    for (int tame = 0; tame < 2; tame++) {
        randomise(3);
        /* Random bits are mostly NaNs and overflows; without these two bits they are ordinary. */
        for (size_t i = 0; tame && i < sizeof input; i++)
            input[i] = (uint8_t)((input[i] & 0xBF) | 0x30);
        for (stash_dtype from = STASH_BOOL; from < STASH_NUMERIC_END; from++)
            for (size_t i = 0; simd.to_unit_float32[from] && i < COUNT(counts); i++)
                compare_unit(from, counts[i], i % 3);
    }
}

static void streamed_copies_are_copies(void **state)
{
    need_simd();
    randomise(4);
    for (size_t i = 0; i < COUNT(counts); i++) {
        size_t size = clear(counts[i]);
        memcpy(expected + GUARD + i, input + 3, counts[i]);
        simd.stream_copy(found + GUARD + i, input + 3, counts[i]);
        assert_memory_equal(found, expected, size);
    }
}

static void the_public_cast_rounds_to_even_and_refuses_text(void **state)
{
    float in[] = {1.00048828125F, 1.00146484375F, 65520};
    uint16_t out[3];
    OK(stash_cast(out, STASH_FLOAT16, in, STASH_FLOAT32, 3, &err));
    assert_memory_equal(out, ((uint16_t[]){0x3C00, 0x3C02, 0x7C00}), sizeof out);
    FAILS(STASH_INVALID, "numeric", stash_cast(out, STASH_STRING, in, STASH_FLOAT32, 3, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(casts_agree_at_odd_lengths_and_alignments),
        cmocka_unit_test(casts_agree_on_every_narrow_value),
        cmocka_unit_test(norms_agree),
        cmocka_unit_test(streamed_copies_are_copies),
        cmocka_unit_test(the_public_cast_rounds_to_even_and_refuses_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
