/* Which of a source's items, and what of its metadata, go into a new file. */
#ifndef STASH_OPS_CHOICE_H
#define STASH_OPS_CHOICE_H

#include "engine/store.h"

bool stash_filter_takes(const stash_key_filter *filter, stash_text key);
/* Fails if a pattern to include matches no key of any of the Stores, or a Store's prefix none of
 * its own. */
stash_status stash_filter_check(const stash_key_filter *filter, const stash_store *const *stores,
                                size_t count, const char *subject, stash_error *err);

/* Whether an item is a note beside a checkpoint's tensors, such as its epoch or its arguments.
 * `why` is the reason that it could not be read as an array, or NULL if it is none. */
bool stash_is_extra(const stash_store *store, size_t position, const stash_error *why);

/* Gives the writer the source's metadata, and over it the caller's. */
stash_status stash_copy_metadata(stash_writer *writer, const stash_store *source, bool has_records,
                                 const stash_value *given, stash_error *err);

#endif
