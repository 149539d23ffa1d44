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
    const stash_part
        *only; /* if set, its items are the Store's: it lends `keys`, and there are no places */
    stash_value metadata;
    bool is_selection;
};

static inline stash_place stash_store_place(const stash_store *store, size_t position)
{
    return store->only ? (stash_place){store->only, position}
                       : ((const stash_place *)store->places.data)[position];
}

/* Sets items up for stash_locate. With no positions, it takes the `count` from `first` on. */
stash_status stash_store_items(const stash_store *store, const int64_t *positions, int64_t first,
                               size_t count, const char *field, stash_item *items,
                               stash_error *err);

#endif
