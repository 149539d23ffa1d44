/* Uncompressed tar archives: ustar, with PAX and GNU long names and large sizes. */
#ifndef STASH_CONTAINERS_TAR_H
#define STASH_CONTAINERS_TAR_H

#include "base/text.h"
#include "io/file.h"

typedef struct stash_tar_member {
    stash_text name;
    uint64_t offset;
    uint64_t size;
} stash_tar_member;

typedef stash_status (*stash_tar_visitor)(void *context, const stash_tar_member *member,
                                          stash_error *err);

bool stash_tar_has_magic(const uint8_t *head, size_t size);
/* Visits the regular files. */
stash_status stash_tar_each(stash_file *file, stash_tar_visitor visit, void *context,
                            stash_error *err);

#endif
