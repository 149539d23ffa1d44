/* The fault backend, with a log from which to make the files that a power cut could have left. Its
 * context is a `power`. It starts on an empty folder, and one thread at a time writes through it.
 */
#ifndef STASH_TEST_POWER_BACKEND_H
#define STASH_TEST_POWER_BACKEND_H

#include "fault_backend.h"

typedef struct power {
    faults faults;
    size_t steps; /* logged so far */
    struct power_step *log;
} power;

const stash_backend *power_backend(void);
/* Makes the new `folder` hold what the disk might after the first `steps` steps. Of what was not
 * synced by then, each name, cut and 512-byte sector is kept or lost, and a sector may be torn or
 * garbled. The paths written must be relative, or else in the working folder. */
void power_cut(const power *p, size_t steps, uint64_t seed, const char *folder);
void power_free(power *p);

#endif
