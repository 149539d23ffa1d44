/* What the reading and the writing side share of libhdf5. */
#ifndef STASH_CONTAINERS_HDF5_LIBRARY_H
#define STASH_CONTAINERS_HDF5_LIBRARY_H

#include "containers/hdf5.h"

#ifdef STASH_HAVE_HDF5

#include <hdf5.h>

/* One turn at the library: its lock is held, its printing is off, and the identifiers that it is
 * given are closed at the end. The program may use the same copy of the library, as Debian's h5py
 * does. */
typedef struct stash_hdf5_turn {
    H5E_auto2_t printer;
    void *printer_data;
    hid_t ids[8];
    size_t id_count;
    const char *path;
    stash_error *err;
} stash_hdf5_turn;

stash_hdf5_turn stash_hdf5_begin(const char *path, stash_error *err);
hid_t stash_hdf5_own(stash_hdf5_turn *turn, hid_t id);
/* With the library's own reason. */
stash_status stash_hdf5_fail(const stash_hdf5_turn *turn, stash_status status, const char *action);
stash_status stash_hdf5_end(stash_hdf5_turn *turn, stash_status status);

/* Owned by the turn. The library's file locks are off: they fail on network filesystems. */
hid_t stash_hdf5_access(stash_hdf5_turn *turn);
/* Opens a file whose io runs none of the caller's functions, to read it. (hdf5_driver.c) */
hid_t stash_hdf5_open_driven(hid_t access, stash_file *file);
/* If a read of such a file has failed in this turn, that outranks what the library made of it. */
stash_status stash_hdf5_take_read_failure(stash_status status, stash_error *err);
/* The library cannot open for writing what it has open for reading. */
void stash_hdf5_close_readers(void);
/* Owned by the turn; negative where HDF5 has no such type. */
hid_t stash_hdf5_type_for(stash_hdf5_turn *turn, stash_dtype dtype, size_t size);

#else

#define STASH_HDF5_MISSING(path)                                                                   \
    stash_fail(err, STASH_UNSUPPORTED,                                                             \
               "%s: this build has no HDF5; install libhdf5-dev and build it again", path)

#endif
#endif
