#include "codecs/lilcom.h"

#include "base/dtype.h"
#include "kernels/kernels.h"
#include "kernels/minifloat.h"

enum { BLOCK = 1024 };
/* Below this many ticks, every sum that a decoder makes is exact in float32. */
#define MOST_PREDICTED 0x1p22F

typedef struct plan {
    const stash_array *array;
    size_t count;
    int tick_power;
    const char *subject;
    stash_error *err;
} plan;

static stash_status refuse_value(const plan *p, const float *values, size_t first)
{
    size_t i = 0;
    while (fabsf(ldexpf(values[i], -p->tick_power)) < 0x1p31F)
        i++;
    if (!isfinite(values[i]))
        return stash_fail(p->err, STASH_INVALID,
                          "%s: lilcom cannot hold %s, which element %zu is%s", p->subject,
                          isnan(values[i]) ? "NaN" : "infinity", first + i,
                          p->array->item_size > sizeof(float) ? " as float32" : "");
    return stash_fail(
        p->err, STASH_INVALID,
        "%s: element %zu, %g, is out of range for lilcom at tick power %d; raise that", p->subject,
        first + i, (double)values[i], p->tick_power);
}

/* To the nearest tick, and ties away from zero. `largest` is in ticks. */
static stash_status quantise(const plan *p, int32_t *ticks, float *largest)
{
    const stash_array *array = p->array;
    float scale = ldexpf(1, -p->tick_power);
    int32_t most = 0;
    for (size_t done = 0; done < p->count; done += BLOCK) {
        float values[BLOCK];
        size_t count = stash_min(BLOCK, p->count - done);
        stash_cast_with(stash_kernels_get(), values, STASH_FLOAT32,
                        (const uint8_t *)array->data + done * array->item_size, array->dtype,
                        count);
        for (size_t i = 0; i < count; i++) {
            int32_t magnitude = (int32_t)(float_bits(values[i]) & INT32_MAX);
            most = magnitude > most ? magnitude : most;
        }
        *largest = float_of_bits((uint32_t)most) * scale;
        if (!(*largest < 0x1p31F))
            return refuse_value(p, values, done);
        for (size_t i = 0; i < count; i++)
            ticks[done + i] = (int32_t)(values[i] * scale + copysignf(0x1.fffffep-2F, values[i]));
    }
    return STASH_OK;
}

static uint32_t zigzag(int32_t value)
{
    return (uint32_t)value << 1 ^ (value < 0 ? UINT32_MAX : 0);
}

/* The residuals of steps along the axis with this stride and span; with no stride, the values. */
static void take_steps(uint32_t *out, const int32_t *ticks, size_t count, size_t stride,
                       size_t span)
{
    for (size_t first = 0; first < count; first += span) {
        size_t edge = first + (stride ? stride : span);
        for (size_t i = first; i < edge; i++)
            out[i] = zigzag(ticks[i]);
        for (size_t i = edge; i < first + span; i++)
            out[i] = zigzag(ticks[i] - ticks[i - stride]);
    }
}

/* About how many bits they take: a float's exponent is a length that the compiler can vectorise. */
static uint64_t cost(const uint32_t *residuals, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += float_bits((float)(int32_t)(residuals[i] + 1)) >> 20;
    return total;
}

/* Leaves the cheapest residuals in `out`, and gives their axis, or -1 for none. */
static int choose_axis(const plan *p, const int32_t *ticks, bool predicts, uint32_t *out)
{
    const stash_array *array = p->array;
    size_t strides[STASH_LILCOM_MAX_RANK + 1] = {p->count};
    take_steps(out, ticks, p->count, 0, p->count);
    if (!predicts)
        return -1;
    uint64_t least = cost(out, p->count);
    int best = -1;
    for (int axis = 0; axis < array->rank; axis++)
        strides[axis + 1] = strides[axis] / array->shape[axis];
    /* Axis 0 usually wins, so it goes last and need not be done again. */
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        take_steps(out, ticks, p->count, strides[axis + 1], strides[axis]);
        uint64_t bits = cost(out, p->count);
        best = bits < least ? axis : best;
        least = stash_min(least, bits);
    }
    if (best != 0)
        take_steps(out, ticks, p->count, best < 0 ? 0 : strides[best + 1],
                   best < 0 ? p->count : strides[best]);
    return best;
}

/* The lowest widths that hold the numbers and step by at most one. One more repeats the last. */
static void choose_widths(const uint32_t *numbers, size_t count, uint8_t *widths)
{
    int width = 0;
    for (size_t i = 0; i < count; i++) {
        int needed = 63 - __builtin_clzll(2 * (uint64_t)numbers[i] + 1);
        width = width - 1 > needed ? width - 1 : needed;
        widths[i] = (uint8_t)width;
    }
    widths[count] = (uint8_t)width;
    for (size_t i = count; i-- > 0;) {
        width = width - 1 > widths[i] ? width - 1 : widths[i];
        widths[i] = (uint8_t)width;
    }
}

typedef struct packer {
    uint8_t *at;
    uint64_t pending;
    unsigned pending_bits;
} packer;

/* At most 56 bits. */
static inline void put(packer *p, uint64_t value, unsigned size)
{
    p->pending |= value << p->pending_bits;
    p->pending_bits += size;
    memcpy(p->at, &p->pending, sizeof p->pending);
    p->at += p->pending_bits / 8;
    p->pending >>= p->pending_bits & ~7U;
    p->pending_bits %= 8;
}

static uint8_t *pack(uint8_t *out, const uint32_t *numbers, const uint8_t *widths, size_t count)
{
    packer p = {0};
    p.at = out;
    put(&p, 'L', 16);
    put(&p, widths[0] < 31 ? widths[0] : 31U + (widths[0] - 31U) * 32, widths[0] < 31 ? 5 : 6);
    unsigned before = widths[0];
    for (size_t i = 0; i < count; i++) {
        unsigned width = widths[i];
        if (width == 0) {
            size_t run = 1;
            while (i + run < count && widths[i + run] == 0)
                run++;
            unsigned size = 63U - (unsigned)__builtin_clzll(run);
            put(&p, 1ULL << size, size + 1);
            put(&p, run - (1ULL << size), size);
            i += run - 1;
        } else {
            unsigned changes = widths[i + 1] != width;
            unsigned goes_up = widths[i + 1] > width;
            unsigned size = width - 1 + (goes_up | (before > width));
            uint64_t payload = numbers[i] & ((1ULL << size) - 1);
            put(&p, (payload << changes | goes_up) << 1 | changes, 1 + changes + size);
        }
        before = width;
    }
    return p.at + (p.pending_bits > 0);
}

static stash_status encode(const plan *p, bool predicts, int32_t *ticks, uint32_t *numbers,
                           stash_buffer *out)
{
    const stash_array *array = p->array;
    size_t lead = 2 + 2 * (size_t)array->rank;
    float largest = 0;
    STASH_TRY(quantise(p, ticks, &largest));
    int predicted = choose_axis(p, ticks, predicts && largest < MOST_PREDICTED, numbers + lead);
    numbers[0] = zigzag(array->rank);
    numbers[1] = zigzag(p->tick_power);
    for (int axis = 0; axis < array->rank; axis++) {
        numbers[2 + 2 * axis] = zigzag((int32_t)array->shape[axis]);
        numbers[3 + 2 * axis] = zigzag(axis == predicted ? 256 : 0);
    }
    uint8_t *widths = (uint8_t *)ticks;
    size_t count = lead + p->count;
    choose_widths(numbers, count, widths);
    if (!stash_buffer_reserve(out, out->size + 5 * count + 16))
        return stash_fail_memory(p->err);
    out->size = (size_t)(pack(out->data + out->size, numbers, widths, count) - out->data);
    return STASH_OK;
}

stash_status stash_lilcom_check_tick_power(int tick_power, const char *subject, stash_error *err)
{
    if (tick_power >= -20 && tick_power <= 20)
        return STASH_OK;
    return stash_fail(err, STASH_INVALID, "%s: the tick power must be from -20 to 20, not %d",
                      subject, tick_power);
}

stash_status stash_lilcom_write(stash_buffer *out, const stash_array *array, int tick_power,
                                bool predicts, const char *subject, stash_error *err)
{
    STASH_TRY(stash_lilcom_check_tick_power(tick_power, subject, err));
    if (!stash_is_numeric(array->dtype) || stash_is_complex(array->dtype) || array->rank < 1 ||
        array->rank >= STASH_LILCOM_MAX_RANK || array->bytes == 0)
        return stash_fail(
            err, STASH_INVALID,
            "%s: lilcom takes real numbers of rank 1 to 15 that are not empty, not %s of "
            "shape %s",
            subject, array->type_name, stash_show_shape(array->shape, array->rank).text);
    plan p = {array, array->bytes / array->item_size, tick_power, subject, err};
    if (p.count > INT32_MAX / 2)
        return stash_fail(err, STASH_LIMIT, "%s: %zu values are too many for one lilcom blob",
                          subject, p.count);
    size_t room = p.count + 2 + 2 * (size_t)STASH_LILCOM_MAX_RANK;
    uint32_t *memory = stash_alloc(2 * room, sizeof *memory);
    stash_status status = memory ? encode(&p, predicts, (int32_t *)memory, memory + room, out)
                                 : stash_fail_memory(err);
    stash_free(memory);
    return status;
}
