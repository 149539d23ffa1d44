/* A Store: keys, and for each the place of its item in one of a catalog's files. */
#ifndef STASH_ENGINE_STORE_H
#define STASH_ENGINE_STORE_H

#include "engine/locate.h"

typedef struct stash_place {
    const stash_part *part;
    size_t index;
} stash_place;

struct stash_store {
    stash_catalog *catalog;
    stash_keys keys;
    stash_buffer places;
    stash_value metadata;
    bool is_selection;
};

/* With no positions, it takes the `count` items from `first` on. */
stash_status stash_store_locate(const stash_store *store, const int64_t *positions, int64_t first,
                                size_t count, stash_item *items, stash_arena *arena,
                                stash_error *err);

#endif
