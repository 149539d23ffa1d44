/* The local disk, watched and made awkward. Its context is a `faults`. */
#ifndef STASH_TEST_FAULT_BACKEND_H
#define STASH_TEST_FAULT_BACKEND_H

#include "arraystash_plugin.h"

#include <stdatomic.h>

typedef struct faults {
    long fail_at;      /* the call that fails, counted from 1; 0 for none */
    int error;         /* how it fails */
    size_t most_bytes; /* of one read or write; 0 for any */
    bool seems_cold;

    atomic_long calls; /* that could have failed */
    atomic_long open_files;
    atomic_long read_calls;
    atomic_long ranges;
    atomic_long bytes_read;
    atomic_long maps;
    atomic_long prefetched;
    bool has_unsynced_writes;
    bool published_unsynced; /* a power cut could then have left a partial target */
} faults;

const stash_backend *fault_backend(void);

#endif
