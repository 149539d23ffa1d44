/* The limits on what a file may ask of us, and the checks on callers' option structs. */
#ifndef STASH_BASE_LIMITS_H
#define STASH_BASE_LIMITS_H

#include "base/error.h"

typedef enum stash_limit {
    STASH_LIMIT_RANK,
    STASH_LIMIT_NESTING,
    STASH_LIMIT_KEY,
    STASH_LIMIT_HEADER,
    STASH_LIMIT_CHUNK,
    STASH_LIMIT_EXPANSION
} stash_limit;

stash_status stash_check_limit(stash_limit limit, uint64_t value, const char *path,
                               stash_error *err);

/* Copies a struct that begins with its size into ours, whose later members stay zero. */
stash_status stash_copy_options(void *ours, size_t size, const void *theirs, stash_error *err);

#endif
