/* Path names, and the files that a folder or a glob stands for. */
#ifndef STASH_IO_PATHS_H
#define STASH_IO_PATHS_H

#include "base/memory.h"
#include "base/text.h"
#include "io/backend.h"

/* `path` itself if it is absolute or a URL, or `folder` is NULL or empty; NULL if memory runs out.
 */
const char *stash_path_join(stash_arena *arena, const char *folder, const char *path);
const char *stash_path_add_suffix(stash_arena *arena, const char *path, const char *suffix);
const char *stash_path_name(const char *path);
/* With its final slash; empty for a bare name. */
stash_text stash_path_folder(const char *path);
/* Less the last suffix of its name. */
stash_text stash_path_stem(const char *path);
/* Whether a relative path from a file's content could lead out of its folder. */
bool stash_path_escapes(stash_text path);
bool stash_path_is_glob(const char *path);

typedef struct stash_paths {
    stash_arena arena;
    stash_buffer list; /* const char * */
} stash_paths;

/* Fills an empty list, in natural order and without hidden names. The pattern is relative to
 * `base`, which may be NULL; `**` stands for any number of folders. A folder that matches is given
 * with a final slash, or with `opens_folders` as all the files under it. */
stash_status stash_paths_matching(stash_paths *paths, stash_io io, const char *base,
                                  const char *pattern, bool opens_folders, stash_error *err);
void stash_paths_free(stash_paths *paths);

static inline size_t stash_paths_count(const stash_paths *paths)
{
    return paths->list.size / sizeof(const char *);
}

static inline const char *stash_paths_at(const stash_paths *paths, size_t index)
{
    return ((const char *const *)paths->list.data)[index];
}

#endif
