#include "engine/window.h"

#include "engine/plan.h"

/* Gives the extent that is left, of which `stored` is really there. */
static uint64_t clip(const stash_window *window, uint64_t extent, uint64_t *start, uint64_t *stored)
{
    *start = stash_min(window->start, extent);
    *stored = stash_min(window->stop, extent) - *start;
    return *stored +
           (window->fills_last && *stored > 0 && *stored + 1 == window->stop - window->start);
}

bool stash_stated_rows(const stash_reference *reference, uint64_t *rows)
{
    if (!reference->shape || reference->rank == 0)
        return false;
    uint64_t extent = reference->shape[0];
    uint64_t start;
    uint64_t stored;
    for (const stash_window *window = reference->window; window; window = window->next) {
        if (window->is_kaldi_range)
            return false;
        extent = window->axis == 0 ? clip(window, extent, &start, &stored) : extent;
    }
    *rows = extent;
    return true;
}

static stash_status apply(stash_crop *crop, const stash_window *window, uint64_t *shape,
                          stash_error *err)
{
    const stash_item *whole = &crop->whole;
    int axis = window->axis;
    bool has_axis =
        axis < whole->rank && (axis == 0 || crop->inner_axis == 0 || crop->inner_axis == axis);
    if (!has_axis || (window->is_kaldi_range && (window->start >= shape[axis] ||
                                                 window->stop > shape[axis] + (axis == 0 ? 3 : 0))))
        return stash_fail(err, STASH_CORRUPT,
                          "%s: the range from %" PRIu64 " to %" PRIu64
                          " on axis %d does not fit the array at byte %" PRIu64 ", of shape %s",
                          whole->part->file->path, window->start, window->stop - 1, axis,
                          whole->stored.chunk.offset, stash_show_shape(shape, whole->rank).text);
    uint64_t start;
    uint64_t stored;
    uint64_t extent = clip(window, shape[axis], &start, &stored);
    if (axis == 0) {
        crop->stored_rows =
            stash_min(stored, crop->stored_rows - stash_min(start, crop->stored_rows));
        crop->first_row += start;
    } else if (extent != shape[axis]) {
        crop->inner_axis = axis;
        crop->inner_start += start;
    }
    shape[axis] = extent;
    return STASH_OK;
}

stash_status stash_item_crop(stash_item *item, stash_arena *arena, stash_error *err)
{
    stash_crop *crop = stash_arena_alloc(arena, 1, sizeof *crop);
    uint64_t *shape = stash_arena_copy(arena, item->shape, (size_t)item->rank * sizeof *shape);
    if (!crop || !shape)
        return stash_fail_memory(err);
    *crop = (stash_crop){.whole = *item, .stored_rows = item->rows};
    for (const stash_window *window = item->windows; window; window = window->next)
        STASH_TRY(apply(crop, window, shape, err));
    if (crop->first_row == 0 && crop->stored_rows == item->rows &&
        stash_shape_equal(shape, item->rank, item->shape, item->rank))
        return STASH_OK;
    if (crop->inner_axis > 0)
        item->row_items = item->row_items / item->shape[crop->inner_axis] * shape[crop->inner_axis];
    item->shape = shape;
    item->rows = shape[0];
    item->crop = crop;
    return STASH_OK;
}

static void add_rows(stash_plan *plan, const stash_binding *whole, const stash_crop *crop,
                     const stash_piece *piece, uint8_t *out)
{
    uint64_t rows = stash_min(piece->rows, crop->stored_rows - piece->row);
    stash_plan_add(plan, whole, crop->first_row + piece->row, rows, out);
    if (rows < piece->rows)
        stash_plan_add(plan, whole, crop->first_row + crop->stored_rows - 1, 1,
                       out + rows * whole->out_row_size);
}

/* Reads whole rows, and keeps a part of each. */
static stash_status read_inner(const stash_request *request, const stash_piece *piece,
                               stash_error *err)
{
    const stash_binding *binding = piece->binding;
    const stash_item *item = binding->item;
    const stash_crop *crop = item->crop;
    stash_binding whole;
    stash_bind(&whole, &crop->whole, binding->to, false);
    uint8_t *rows = stash_alloc(piece->rows, whole.out_row_size);
    if (!rows)
        return stash_fail_memory(err);
    stash_piece pieces[2];
    stash_plan plan = {
        .request = request, .bindings = &whole, .binding_count = 1, .pieces = pieces};
    add_rows(&plan, &whole, crop, piece, rows);
    stash_status status = stash_plan_run(&plan, err);
    size_t step = binding->to->size;
    for (int axis = crop->inner_axis + 1; axis < item->rank; axis++)
        step *= item->shape[axis];
    size_t kept = step * item->shape[crop->inner_axis];
    size_t stride = step * crop->whole.shape[crop->inner_axis];
    for (size_t i = 0; status == STASH_OK && i < piece->rows * binding->out_row_size / kept; i++)
        memcpy(piece->out + i * kept, rows + i * stride + crop->inner_start * step, kept);
    if (status == STASH_OK)
        stash_normalize_rows(binding, piece->out, piece->rows);
    stash_free(rows);
    return status;
}

stash_status stash_plan_run_cropped(const stash_plan *plan, stash_error *err)
{
    stash_plan whole;
    STASH_TRY(
        stash_plan_init(&whole, plan->request, plan->binding_count, 2 * plan->piece_count, err));
    for (size_t i = 0; i < plan->binding_count; i++) {
        const stash_item *item = plan->bindings[i].item;
        stash_plan_bind(&whole, item->crop ? &item->crop->whole : item, plan->bindings[i].to);
    }
    stash_status status = STASH_OK;
    for (size_t i = 0; status == STASH_OK && i < plan->piece_count; i++) {
        const stash_piece *piece = &plan->pieces[i];
        const stash_binding *binding = whole.bindings + (piece->binding - plan->bindings);
        const stash_crop *crop = piece->binding->item->crop;
        if (!crop)
            stash_plan_add(&whole, binding, piece->row, piece->rows, piece->out);
        else if (crop->inner_axis == 0)
            add_rows(&whole, binding, crop, piece, piece->out);
        else
            status = read_inner(plan->request, piece, err);
    }
    if (status == STASH_OK)
        status = stash_plan_run(&whole, err);
    stash_plan_free(&whole);
    return status;
}
