#include "engine/store_batch.h"

/* An empty list, and an empty array in lilcom or Kaldi, have lost their type or their other
 * extents. */
static bool is_shapeless(const stash_item *item)
{
    stash_codec codec = item->stored.chunk.codec;
    return item->rank > 0 && item->stored.shape[0] == 0 &&
           ((codec == STASH_CODEC_MEMORY && item->rank == 1) || codec == STASH_CODEC_LILCOM ||
            item->part->format == &stash_format_ark);
}

static stash_status shape_batch(const stash_call *c, const stash_span *spans,
                                const stash_type **type, int *rank, uint64_t *shape,
                                stash_error *err)
{
    const stash_item *first = c->items;
    while (first + 1 < c->items + c->count && is_shapeless(first))
        first++;
    stash_type_set types = {0};
    shape[0] = c->count;
    shape[1] = 0;
    *rank = 2;
    for (size_t i = 0; i < c->count; i++) {
        const stash_item *item = &c->items[i];
        if (is_shapeless(item))
            continue;
        if (!stash_type_set_add(&types, item->natural) || item->rank != first->rank ||
            (item->rank > 1 && !stash_shape_equal(item->shape + 1, item->rank - 1, first->shape + 1,
                                                  first->rank - 1)))
            return stash_fail(err, STASH_INVALID,
                              "%s: \"%.*s\" is %s of shape %s, which cannot share a batch with "
                              "\"%.*s\", %s of shape %s",
                              item->part->file->path, STASH_SHOW(item->key), item->type->name,
                              stash_show_shape(item->shape, item->rank).text,
                              STASH_SHOW(first->key), first->type->name,
                              stash_show_shape(first->shape, first->rank).text);
        shape[1] = stash_max(shape[1], (uint64_t)(spans[i].stop - spans[i].start));
    }
    for (int axis = 1; c->count > 0 && axis < first->rank; axis++)
        shape[(*rank)++] = first->shape[axis];
    *type = types.common   ? types.common
            : c->count > 0 ? first->natural
                           : stash_type_of(STASH_FLOAT32);
    return STASH_OK;
}

bool stash_can_pad(stash_dtype dtype, double pad)
{
    uint8_t element[16];
    double kept = 0;
    if (stash_is_numeric(dtype)) {
        stash_cast_with(stash_kernels_get(), element, dtype, &pad, STASH_FLOAT64, 1);
        stash_cast_with(stash_kernels_get(), &kept, STASH_FLOAT64, element, dtype, 1);
    }
    return kept == pad || stash_is_float(dtype) || stash_is_complex(dtype);
}

/* One element of padding, in at most 16 bytes. `is_zero` leaves them unset. */
static stash_status make_pad(const stash_call *c, const stash_type *type, uint8_t *element,
                             bool *is_zero, stash_error *err)
{
    static const double zero = 0;
    const stash_request *request = &c->request;
    const double *pad =
        request->options.pad || c->count == 0 ? request->options.pad : &c->items->pad;
    *is_zero = !pad || stash_load_le(pad, sizeof *pad) == stash_load_le(&zero, sizeof zero);
    if (*is_zero)
        return STASH_OK;
    if (stash_is_numeric(type->dtype))
        stash_cast_with(stash_kernels_get(), element, type->dtype, pad, STASH_FLOAT64, 1);
    if (request->options.pad && !stash_can_pad(type->dtype, *pad))
        return stash_fail(err, STASH_INVALID, "%s: %s cannot be padded with %g", request->subject,
                          type->name, *pad);
    return STASH_OK;
}

static void fill(uint8_t *out, size_t size, const uint8_t *element, size_t element_size)
{
    if (size > 0)
        memcpy(out, element, element_size);
    for (size_t done = element_size; done < size;) {
        size_t step = stash_min(stash_min(done, 16 * STASH_KIB), size - done);
        memcpy(out + done, out, step);
        done += step;
    }
}

typedef struct padding {
    const stash_span *spans;
    const stash_result *result;
    size_t count;
    size_t per_task;
    size_t row_size;
    uint8_t element[16];
    bool is_zero;
} padding;

static stash_status pad_some(void *context, size_t index, stash_worker *worker, stash_error *err)
{
    const padding *p = context;
    size_t size = p->result->row_size;
    for (size_t i = index * p->per_task; i < stash_min((index + 1) * p->per_task, p->count); i++) {
        size_t used = (size_t)(p->spans[i].stop - p->spans[i].start) * p->row_size;
        uint8_t *out = p->result->data + i * size + used;
        if (p->is_zero)
            memset(out, 0, size - used);
        else
            fill(out, size - used, p->element, p->result->type->size);
    }
    return STASH_OK;
}

static stash_status fill_batch(const stash_call *c, const stash_span *spans,
                               const stash_result *result, stash_error *err)
{
    padding p = {spans, result, c->count};
    STASH_TRY(make_pad(c, result->type, p.element, &p.is_zero, err));
    if (result->row_size == 0)
        return STASH_OK;
    p.per_task = stash_divide_up(STASH_MIB, result->row_size);
    p.row_size = result->row_size / result->array.shape[1];
    STASH_TRY(
        stash_pool_run(&c->request.run, pad_some, &p, stash_divide_up(c->count, p.per_task), err));
    stash_plan plan;
    STASH_TRY(stash_plan_init(&plan, &c->request, c->count, c->count, err));
    for (size_t i = 0; i < c->count; i++)
        stash_plan_add(&plan, stash_plan_bind(&plan, &c->items[i], result->type),
                       (uint64_t)spans[i].start, (uint64_t)(spans[i].stop - spans[i].start),
                       result->data + i * result->row_size);
    stash_status status = stash_plan_run(&plan, err);
    stash_plan_free(&plan);
    return status;
}

stash_status stash_call_batch(const stash_call *c, const stash_span *spans, uint64_t least_rows,
                              stash_array *out, stash_error *err)
{
    const stash_type *type;
    int rank;
    uint64_t shape[STASH_MAX_RANK + 1];
    stash_result result;
    STASH_TRY(shape_batch(c, spans, &type, &rank, shape, err));
    shape[1] = stash_max(shape[1], least_rows);
    STASH_TRY(stash_result_begin(&result, &c->request, type, rank, shape, err));
    return stash_result_end(&result, fill_batch(c, spans, &result, err), out);
}

static stash_status read_batch(stash_call *c, const int64_t *starts, const int64_t *stops,
                               stash_array *out, int64_t *lengths, stash_error *err)
{
    stash_span *spans = stash_arena_alloc(&c->arena, c->count, sizeof *spans);
    if (!spans)
        return stash_fail_memory(err);
    for (size_t i = 0; i < c->count; i++) {
        spans[i] = (stash_span){starts ? starts[i] : 0, stops ? stops[i] : STASH_END};
        STASH_TRY(stash_item_clip(&c->items[i], &spans[i].start, &spans[i].stop, err));
        if (lengths)
            lengths[i] = spans[i].stop - spans[i].start;
    }
    return stash_call_batch(c, spans, 0, out, err);
}

stash_status stash_store_batch(const stash_store *store, const int64_t *positions,
                               const int64_t *starts, const int64_t *stops, size_t count,
                               const stash_read_options *options, stash_array *result,
                               int64_t *lengths, stash_error *err)
{
    stash_array_clear(result, options);
    stash_call c;
    stash_status status =
        stash_call_begin(&c, store, positions, count, STASH_WANT_ARRAY, options, err);
    return stash_call_end(
        &c, status == STASH_OK ? read_batch(&c, starts, stops, result, lengths, err) : status);
}
