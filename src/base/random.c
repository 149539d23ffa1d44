#include "base/random.h"

#include "base/memory.h"

static uint64_t below(uint64_t *state, uint64_t limit)
{
    /* Rejecting the lowest 2^64 mod limit values leaves no bias. */
    uint64_t rejected = -limit % limit;
    for (;;) {
        *state += 0x9E3779B97F4A7C15U;
        uint64_t value = stash_mix(*state);
        if (value >= rejected)
            return value % limit;
    }
}

typedef struct moved {
    uint64_t place; /* plus one, so that zero is a free slot */
    uint64_t value;
} moved;

static moved *find_place(moved *slots, size_t mask, uint64_t place)
{
    size_t at = stash_mix(place) & mask;
    while (slots[at].place != 0 && slots[at].place != place + 1)
        at = (at + 1) & mask;
    return &slots[at];
}

bool stash_random_draw(uint64_t seed, uint64_t limit, bool replace, int64_t *out, size_t count)
{
    uint64_t state = stash_mix(seed);
    if (replace) {
        for (size_t i = 0; i < count; i++)
            out[i] = (int64_t)below(&state, limit);
        return true;
    }
    /* The first steps of a Fisher-Yates shuffle, storing only the places that were swapped. */
    size_t capacity = 4;
    while (capacity / 3 * 2 <= count)
        capacity *= 2;
    moved *slots = stash_alloc_zeroed(capacity, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t place = i + below(&state, limit - i);
        const moved *here = find_place(slots, capacity - 1, i);
        uint64_t displaced = here->place ? here->value : i;
        moved *there = find_place(slots, capacity - 1, place);
        out[i] = (int64_t)(there->place ? there->value : place);
        *there = (moved){place + 1, displaced};
    }
    stash_free(slots);
    return true;
}
