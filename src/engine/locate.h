/* From an item's place in a file's list to where its bytes are. */
#ifndef STASH_ENGINE_LOCATE_H
#define STASH_ENGINE_LOCATE_H

#include "engine/catalog.h"

typedef struct stash_item {
    /* The caller sets these. Following a reference moves the first two. */
    const stash_part *part;
    size_t index;
    stash_text key; /* for messages; may have no data */

    stash_stored stored;
    uint64_t rows;      /* 1 for a 0-d array */
    uint64_t row_items; /* of the stored type */
    /* What a read gives: the stored array, or one member of each of its packed records. */
    const stash_type *type;
    int rank;
    const uint64_t *shape;
    size_t member_offset;
    size_t item_values;
} stash_item;

/* What the items point to is put in the arena. */
stash_status stash_locate(stash_catalog *catalog, stash_item *items, size_t count,
                          stash_arena *arena, stash_error *err);
/* Does nothing for a NULL field. */
stash_status stash_item_select_field(stash_item *item, const char *field, stash_arena *arena,
                                     stash_error *err);
/* Adds the item's key to the message of a failure, and passes the status on. */
stash_status stash_item_blame(const stash_item *item, stash_status status, stash_error *err);

#endif
