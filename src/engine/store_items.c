/* Whole items as values: several together, or each in turn. */
#include "engine/store_call.h"

/* Not a kind that callers see: an optional array that turned out not to be there. */
#define ABSENT ((stash_kind)14)

/* The arrays of some items, and the values that will hold them. */
typedef struct gathering {
    stash_call *call;
    stash_arena *arena;  /* the result's */
    stash_buffer leaves; /* stash_item */
    stash_buffer slots;  /* stash_value *, for each leaf */
} gathering;

/* Copies a located value into the result, and notes the arrays that it lacks. */
static bool copy_value(gathering *g, const stash_item *item, const stash_value *from,
                       stash_value *to)
{
    if (from->kind == STASH_KIND_TEXT)
        return stash_value_set_text(to, g->arena, stash_value_as_text(from));
    if (from->kind == STASH_KIND_LEAF) {
        stash_item leaf = {.part = item->part, .key = item->key, .leaf = from->leaf};
        return stash_buffer_append(&g->leaves, &leaf, sizeof leaf) &&
               stash_buffer_append(&g->slots, (const void *)&to, sizeof(stash_value *));
    }
    size_t count = stash_value_count(from) * (from->kind == STASH_KIND_DICT ? 2 : 1);
    stash_value *children = count > 0 ? stash_arena_alloc(g->arena, count, sizeof *children) : NULL;
    if (count > 0 && !children)
        return false;
    *to = *from;
    for (size_t i = 0; i < count; i++) {
        to->children = children;
        if (!copy_value(g, item, &from->children[i], &children[i]))
            return false;
    }
    return true;
}

static void drop_absent(stash_value *value)
{
    size_t kept = 0;
    for (size_t i = 0; value->kind == STASH_KIND_DICT && i < value->count; i++)
        if (value->children[2 * i + 1].kind != ABSENT)
            memmove(&value->children[2 * kept++], &value->children[2 * i], 2 * sizeof *value);
    if (value->kind == STASH_KIND_DICT)
        value->count = kept;
}

static stash_status read_arrays(const gathering *g, const stash_item *items,
                                stash_value *const *slots, size_t count, stash_error *err)
{
    stash_request *request = &g->call->request;
    stash_result *results = stash_arena_alloc(&g->call->arena, count, sizeof *results);
    stash_array *arrays = stash_arena_alloc(g->arena, count, sizeof *arrays);
    if (!results || !arrays)
        return stash_fail_memory(err);
    stash_plan plan = {0};
    stash_status status = count > 1 ? stash_plan_init(&plan, request, count, count, err) : STASH_OK;
    for (size_t i = 0; status == STASH_OK && i < count; i++) {
        const stash_item *item = &items[i];
        stash_result *result = &results[i];
        if (item->is_absent)
            continue;
        request->subject = item->part->file->path;
        status = stash_item_blame(
            item, stash_result_begin(result, request, item->natural, item->rank, item->shape, err),
            err);
        if (status == STASH_OK && count == 1)
            status = stash_read_rows(request, item, 0, item->rows, result, err);
        else if (status == STASH_OK)
            stash_plan_add(&plan, stash_plan_bind(&plan, item, result->type), 0, item->rows,
                           result->data);
    }
    if (status == STASH_OK && count > 1)
        status = stash_plan_run(&plan, err);
    stash_plan_free(&plan);
    for (size_t i = 0; i < count; i++) {
        stash_result_end(&results[i], status, &arrays[i]);
        bool is_bytes = items[i].stored.is_bytes && arrays[i].dtype == STASH_UINT8;
        *slots[i] = (stash_value){items[i].is_absent ? ABSENT
                                  : is_bytes         ? STASH_KIND_BYTES
                                                     : STASH_KIND_ARRAY,
                                  .array = &arrays[i]};
    }
    return status;
}

static stash_status gather(gathering *g, stash_value *values, stash_error *err)
{
    stash_call *c = g->call;
    if (c->request.options.out)
        return stash_fail(err, STASH_INVALID, "whole items cannot be read into out");
    for (size_t i = 0; i < c->count; i++) {
        const stash_item *item = &c->items[i];
        if (item->is_absent)
            return stash_item_blame(item,
                                    stash_fail(err, STASH_NO_KEY,
                                               "%s: it has no array for this item",
                                               item->part->file->path),
                                    err);
        if (item->value && !copy_value(g, item, item->value, &values[i]))
            return stash_fail_memory(err);
    }
    STASH_TRY(stash_locate(c->request.catalog, (stash_item *)g->leaves.data,
                           g->leaves.size / sizeof(stash_item), STASH_WANT_VALUE, &c->arena, err));
    for (size_t i = 0; i < c->count; i++) {
        stash_value *slot = &values[i];
        if (!c->items[i].value &&
            !(stash_buffer_append(&g->leaves, &c->items[i], sizeof(stash_item)) &&
              stash_buffer_append(&g->slots, (const void *)&slot, sizeof(stash_value *))))
            return stash_fail_memory(err);
    }
    STASH_TRY(read_arrays(g, (const stash_item *)g->leaves.data,
                          (stash_value *const *)g->slots.data,
                          g->slots.size / sizeof(stash_value *), err));
    for (size_t i = 0; i < c->count; i++)
        drop_absent(&values[i]);
    return STASH_OK;
}

/* The items as a list, or with `is_list` false the one item itself. */
static stash_status read_document(stash_call *c, bool is_list, stash_value **document,
                                  stash_error *err)
{
    stash_value *root = stash_value_new();
    if (!root)
        return stash_fail_memory(err);
    gathering g = {c, stash_value_arena(root)};
    stash_value *values = is_list ? stash_arena_alloc(g.arena, c->count, sizeof *root) : root;
    if (values && is_list)
        *root = (stash_value){.kind = STASH_KIND_LIST, .count = c->count, .children = values};
    stash_status status = values ? gather(&g, values, err) : stash_fail_memory(err);
    stash_buffer_free(&g.leaves);
    stash_buffer_free(&g.slots);
    if (status == STASH_OK)
        *document = root;
    else
        stash_value_free(root);
    return status;
}

stash_status stash_store_read_many(const stash_store *store, const int64_t *positions, size_t count,
                                   const stash_read_options *options, stash_value **items,
                                   stash_error *err)
{
    *items = NULL;
    stash_call c;
    stash_status status =
        stash_call_begin(&c, store, positions, count, STASH_WANT_VALUE, options, err);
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
    if (position + 1 == store->keys.count)
        return false;
    stash_place here = stash_store_place(store, position);
    stash_place next = stash_store_place(store, position + 1);
    return next.part == here.part && next.index - here.index <= 4;
}

stash_status stash_scan_next(stash_scan *scan, const stash_read_options *options,
                             stash_value **item, stash_error *err)
{
    *item = NULL;
    if (scan->position == stash_store_count(scan->store))
        return STASH_OK;
    int64_t position = scan->position++;
    stash_call c;
    stash_status status =
        stash_call_begin(&c, scan->store, &position, 1, STASH_WANT_VALUE, options, err);
    if (status == STASH_OK)
        status = read_document(&c, false, item, err);
    if (status == STASH_OK && !c.items->value && goes_forward(scan->store, (size_t)position)) {
        const stash_chunk *chunk = &c.items->stored.chunk;
        stash_read_ahead_from(&scan->ahead, chunk->file, chunk->offset + chunk->stored_size);
    }
    return stash_call_end(&c, status);
}

void stash_scan_close(stash_scan *scan)
{
    stash_free(scan);
}
