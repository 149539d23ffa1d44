/* Whole items as values: several together, or each in turn. */
#include "engine/store_call.h"

static stash_status read_values(stash_call *c, stash_value *values, stash_arena *arena,
                                stash_error *err)
{
    if (c->request.options.out)
        return stash_fail(err, STASH_INVALID, "whole items cannot be read into out");
    stash_result *results = stash_arena_alloc(&c->arena, c->count, sizeof *results);
    stash_array *arrays = stash_arena_alloc(arena, c->count, sizeof *arrays);
    if (!results || !arrays)
        return stash_fail_memory(err);
    stash_plan plan;
    stash_status status = stash_plan_init(&plan, &c->request, c->count, c->count, err);
    for (size_t i = 0; status == STASH_OK && i < c->count; i++) {
        const stash_item *item = &c->items[i];
        stash_result *result = &results[i];
        c->request.subject = item->part->file->path;
        status = stash_item_blame(
            item, stash_result_begin(result, &c->request, item->type, item->rank, item->shape, err),
            err);
        if (status == STASH_OK)
            stash_plan_add(&plan, stash_plan_bind(&plan, item, result->type), 0, item->rows,
                           result->data);
    }
    if (status == STASH_OK)
        status = stash_plan_run(&plan, err);
    stash_plan_free(&plan);
    for (size_t i = 0; i < c->count; i++) {
        stash_result_end(&results[i], status, &arrays[i]);
        bool is_bytes = c->items[i].stored.is_bytes && arrays[i].dtype == STASH_UINT8;
        values[i] =
            (stash_value){is_bytes ? STASH_KIND_BYTES : STASH_KIND_ARRAY, .array = &arrays[i]};
    }
    return status;
}

/* The items as a list, or with `is_list` false the one item itself. */
static stash_status read_document(stash_call *c, bool is_list, stash_value **document,
                                  stash_error *err)
{
    stash_value *root = stash_value_new();
    stash_value *values =
        root && is_list ? stash_arena_alloc(stash_value_arena(root), c->count, sizeof *root) : root;
    stash_status status =
        values ? read_values(c, values, stash_value_arena(root), err) : stash_fail_memory(err);
    if (status != STASH_OK) {
        stash_value_free(root);
        return status;
    }
    if (is_list)
        *root = (stash_value){.kind = STASH_KIND_LIST, .count = c->count, .children = values};
    *document = root;
    return STASH_OK;
}

stash_status stash_store_read_many(const stash_store *store, const int64_t *positions, size_t count,
                                   const stash_read_options *options, stash_value **items,
                                   stash_error *err)
{
    *items = NULL;
    stash_call c;
    stash_status status = stash_call_begin(&c, store, positions, count, options, err);
    return stash_call_end(&c, status == STASH_OK ? read_document(&c, true, items, err) : status);
}

struct stash_scan {
    const stash_store *store;
    int64_t position;
    stash_read_ahead ahead;
};

stash_status stash_store_scan(stash_scan **scan, const stash_store *store, uint64_t read_ahead,
                              stash_error *err)
{
    *scan = stash_alloc(1, sizeof **scan);
    if (!*scan)
        return stash_fail_memory(err);
    **scan = (stash_scan){.store = store, .ahead.window = read_ahead};
    return STASH_OK;
}

/* A selection may jump about, and then what follows an item in its file is of no use. */
static bool goes_forward(const stash_store *store, size_t position)
{
    const stash_place *here = (const stash_place *)store->places.data + position;
    return position + 1 < store->keys.count && here[1].part == here->part &&
           here[1].index - here->index <= 4;
}

stash_status stash_scan_next(stash_scan *scan, const stash_read_options *options,
                             stash_value **item, stash_error *err)
{
    *item = NULL;
    if (scan->position == stash_store_count(scan->store))
        return STASH_OK;
    int64_t position = scan->position++;
    stash_call c;
    stash_status status = stash_call_begin(&c, scan->store, &position, 1, options, err);
    if (status == STASH_OK)
        status = read_document(&c, false, item, err);
    if (status == STASH_OK && goes_forward(scan->store, (size_t)position)) {
        const stash_chunk *chunk = &c.items->stored.chunk;
        stash_read_ahead_from(&scan->ahead, chunk->file, chunk->offset + chunk->stored_size);
    }
    return stash_call_end(&c, status);
}

void stash_scan_close(stash_scan *scan)
{
    stash_free(scan);
}
