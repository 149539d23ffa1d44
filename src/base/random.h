/* Seeded random numbers (SplitMix64). Users' seeds depend on these exact sequences. */
#ifndef STASH_BASE_RANDOM_H
#define STASH_BASE_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline uint64_t stash_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

/* `count` numbers below `limit`, in random order; false if memory runs out. */
bool stash_random_draw(uint64_t seed, uint64_t limit, bool replace, int64_t *out, size_t count);

#endif
