#include "engine/locate.h"

#include "base/limits.h"

enum { AT_ONCE = 64, MOST_HOPS = 8 };

stash_status stash_item_blame(const stash_item *item, stash_status status, stash_error *err)
{
    if (status != STASH_OK && item->key.data)
        stash_error_append(err, " (item \"%.*s\")", STASH_SHOW(item->key));
    return status;
}

static void take_found(stash_item *item, const stash_stored *stored)
{
    item->stored = *stored;
    item->type = stored->type;
    item->rank = stored->rank;
    item->shape = stored->shape;
    item->member_offset = 0;
    item->item_values = 1;
    item->rows = stored->rank > 0 ? stored->shape[0] : 1;
    item->row_items = 1;
    for (int i = 1; i < stored->rank; i++)
        item->row_items *= stored->shape[i];
}

static stash_status follow(stash_catalog *catalog, stash_item *item,
                           const stash_reference *reference, stash_error *err)
{
    const stash_part *from = item->part;
    STASH_TRY(stash_catalog_target(catalog, from, reference, &item->part, err));
    item->index = 0;
    if (reference->key.data ? stash_keys_find(&item->part->keys, reference->key, &item->index)
                            : item->part->count == 1)
        return STASH_OK;
    return stash_fail(err, STASH_CORRUPT, "%s: it lacks an item that %s says it holds",
                      item->part->file->path, from->file->path);
}

/* Asks formats until the item is found, or bytes must be fetched. */
static stash_status advance(stash_catalog *catalog, stash_item *item, stash_locator *locator,
                            stash_error *err)
{
    for (int hops = 0; hops < MOST_HOPS; hops++) {
        const stash_part *part = item->part;
        locator->index = item->index;
        locator->answer = STASH_FOUND;
        if (!part->format->locate) {
            take_found(item, &part->single);
            return STASH_OK;
        }
        STASH_TRY(part->format->locate(part, locator, err));
        if (locator->answer == STASH_FOUND)
            take_found(item, &locator->found);
        if (locator->answer != STASH_REFER)
            return STASH_OK;
        STASH_TRY(follow(catalog, item, &locator->reference, err));
        locator->fetched = NULL;
        locator->fetch_size = 0;
    }
    return stash_fail(err, STASH_CORRUPT, "%s: its references go round in a circle",
                      item->part->file->path);
}

static stash_status locate_some(stash_catalog *catalog, stash_item *items, size_t count,
                                stash_arena *arena, stash_arena *fetched, stash_error *err)
{
    stash_locator locators[AT_ONCE];
    size_t waiting[AT_ONCE];
    stash_read reads[AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        locators[i] = (stash_locator){.arena = arena};
        waiting[i] = i;
    }
    while (count > 0) {
        size_t still = 0;
        for (size_t i = 0; i < count; i++) {
            stash_item *item = &items[waiting[i]];
            stash_locator *locator = &locators[waiting[i]];
            STASH_TRY(stash_item_blame(item, advance(catalog, item, locator, err), err));
            if (locator->answer != STASH_FETCH)
                continue;
            stash_file *file = item->part->file;
            if (still == 0 || reads[still - 1].file != file)
                STASH_TRY(stash_item_blame(item, stash_file_check(file, err), err));
            uint8_t *bytes = stash_arena_alloc(fetched, locator->fetch_size, 1);
            if (!bytes)
                return stash_fail_memory(err);
            locator->fetched = bytes;
            reads[still] = (stash_read){file, locator->fetch_offset, locator->fetch_size, bytes};
            waiting[still++] = waiting[i];
        }
        count = still;
        size_t failed = 0;
        stash_status status = stash_file_read_many(reads, count, &failed, err);
        if (status != STASH_OK)
            return stash_item_blame(&items[waiting[failed]], status, err);
    }
    return STASH_OK;
}

stash_status stash_locate(stash_catalog *catalog, stash_item *items, size_t count,
                          stash_arena *arena, stash_error *err)
{
    for (size_t done = 0; done < count; done += AT_ONCE) {
        stash_arena fetched = {0};
        stash_status status = locate_some(catalog, items + done, stash_min(AT_ONCE, count - done),
                                          arena, &fetched, err);
        stash_arena_free(&fetched);
        STASH_TRY(status);
    }
    return STASH_OK;
}

/* A name may itself hold a slash, so whole names are tried before nested ones. */
static const stash_field *find_member(const stash_type *record, const char *name, size_t *offset)
{
    for (size_t i = 0; name[0] && i < record->field_count; i++) {
        if (strcmp(record->fields[i].name, name) == 0) {
            *offset += record->fields[i].offset;
            return &record->fields[i];
        }
    }
    for (size_t i = 0; i < record->field_count; i++) {
        const stash_field *field = &record->fields[i];
        size_t size = strlen(field->name);
        if (field->rank == 0 && strncmp(name, field->name, size) == 0 && name[size] == '/') {
            *offset += field->offset;
            return find_member(field->type, name + size + 1, offset);
        }
    }
    return NULL;
}

stash_status stash_item_select_field(stash_item *item, const char *field, stash_arena *arena,
                                     stash_error *err)
{
    if (!field)
        return STASH_OK;
    const char *path = item->part->file->path;
    const stash_field *member = find_member(item->type, field, &item->member_offset);
    if (!member)
        return stash_item_blame(item,
                                stash_fail(err, STASH_NO_KEY, "%s: no field \"%s\" in %s", path,
                                           field, item->type->name),
                                err);
    size_t rank = (size_t)item->rank + (size_t)member->rank;
    STASH_TRY(stash_check_limit(STASH_LIMIT_RANK, rank, path, err));
    uint64_t *shape = stash_arena_alloc(arena, rank, sizeof *shape);
    if (!shape)
        return stash_fail_memory(err);
    memcpy(shape, item->shape, (size_t)item->rank * sizeof *shape);
    memcpy(shape + item->rank, member->shape, (size_t)member->rank * sizeof *shape);
    item->type = member->type;
    item->item_values = member->count;
    if (item->rank == 0 && member->rank > 0) {
        /* The one record's member is the whole array, and lies plainly within it. */
        stash_stored inner = item->stored;
        inner.start += item->member_offset;
        inner.type = member->type;
        inner.rank = member->rank;
        inner.shape = shape;
        take_found(item, &inner);
    }
    item->rank = (int)rank;
    item->shape = shape;
    return STASH_OK;
}
