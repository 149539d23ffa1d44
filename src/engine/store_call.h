/* One reading call on a Store, with its items located. */
#ifndef STASH_ENGINE_STORE_CALL_H
#define STASH_ENGINE_STORE_CALL_H

#include "engine/plan.h"
#include "engine/store.h"

typedef struct stash_call {
    stash_request request;
    stash_arena arena;
    stash_item *items;
    size_t count;
    stash_item lone; /* so that one item needs no allocation */
} stash_call;

/* End it afterwards, also on failure. Ending passes `status` on. */
stash_status stash_call_begin(stash_call *c, const stash_store *store, const int64_t *positions,
                              size_t count, stash_want want, const stash_read_options *options,
                              stash_error *err);
/* Its second half, for a call whose request and items are set up. */
stash_status stash_call_locate(stash_call *c, stash_want want, stash_error *err);
stash_status stash_call_end(stash_call *c, stash_status status);

/* Rows of its first item. */
stash_status stash_call_read(const stash_call *c, int64_t start, int64_t stop, stash_array *out,
                             stash_error *err);
stash_status stash_item_clip(const stash_item *item, int64_t *start, int64_t *stop,
                             stash_error *err);

#endif
