/* Which files a path, a folder or a glob stands for. */
#ifndef STASH_ENGINE_SOURCES_H
#define STASH_ENGINE_SOURCES_H

#include "engine/part.h"

/* Appends a stash_entry for each, made like `model`. A relative path is taken from `folder`, which
 * may be NULL. */
stash_status stash_expand_path(stash_buffer *entries, const stash_entry *model, const char *folder,
                               stash_arena *arena, stash_error *err);

/* For an IndexedDataset's P or P.idx, its P.data; else `path` itself. NULL if memory runs out. */
const char *stash_data_path(const char *path, const stash_entry *model, stash_arena *arena);

#endif
