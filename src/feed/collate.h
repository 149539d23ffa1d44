/* A Store's items, turned into a batch field by field. */
#ifndef STASH_FEED_COLLATE_H
#define STASH_FEED_COLLATE_H

#include "feed/batch.h"
#include "feed/recipe.h"

/* Sets the batch's fields, lengths and keys. */
stash_status stash_collate(const stash_recipe *recipe, const int64_t *ids, size_t count,
                           const stash_read_options *reading, stash_batch *batch, stash_error *err);

#endif
