/* A backend together with its context. */
#ifndef STASH_IO_BACKEND_H
#define STASH_IO_BACKEND_H

#include "arraystash_plugin.h"
#include "base/error.h"

typedef struct stash_io {
    const stash_backend *backend;
    void *context;
} stash_io;

/* The caller's backend, checked; or the local disk for NULL. */
stash_status stash_io_for_paths(stash_io *io, const stash_backend *backend, void *context,
                                stash_error *err);
/* Serves the one file that a source's `data` or `read` holds. It borrows the source. */
stash_io stash_io_for_source(const stash_source *source);

#endif
