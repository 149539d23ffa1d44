/* The files behind a Store or a Table: those its sources stand for, and those they refer to. */
#ifndef STASH_ENGINE_CATALOG_H
#define STASH_ENGINE_CATALOG_H

#include "engine/part.h"

typedef struct stash_catalog {
    atomic_size_t users;
    stash_arena arena;
    /* Copies of what it was opened with: */
    stash_open_options options;
    stash_source *sources;
    size_t source_count;
    const char *working_folder; /* NULL where paths are not local */
    stash_io io;
    bool is_one_file;
    bool has_read_function; /* which must not run on the pool */
    stash_hints hints;

    size_t count;
    stash_entry *entries;
    stash_part **parts;

    /* Guarded by STASH_LOCK_TARGETS: */
    stash_keys target_names;
    stash_buffer targets; /* stash_part * */

    atomic_uint wariness; /* see plan.c */
} stash_catalog;

stash_status stash_catalog_open(stash_catalog **catalog, const stash_source *sources, size_t count,
                                const stash_open_options *options, bool for_table,
                                stash_error *err);
/* Of just this file, whose name is no glob, read as the hints say. */
stash_status stash_catalog_open_file(stash_catalog **catalog, const stash_source *source,
                                     const stash_hints *hints, stash_error *err);
stash_status stash_catalog_reopen(stash_catalog **catalog, const stash_catalog *old,
                                  stash_error *err);
void stash_catalog_release(stash_catalog *catalog);

/* The file that a reference in `from` names, opened on first use. The arena keeps a
 * transient one. */
stash_status stash_catalog_target(stash_catalog *catalog, const stash_part *from,
                                  const stash_reference *reference, stash_arena *arena,
                                  const stash_part **target, stash_error *err);

#endif
