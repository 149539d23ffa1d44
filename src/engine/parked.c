#include "engine/parked.h"

#include "base/thread.h"

enum { MOST_PARKED = 1024 }; /* of about 40 KB each */

typedef struct place {
    const stash_file *file;
    uint64_t stamp;
    uint64_t chunk_offset;
    uint64_t position;
    uint64_t last_used;
    stash_inflater *inflater;
} place;

static place places[MOST_PARKED];
static size_t count;
static uint64_t clock_ticks;

static place *furthest(const stash_chunk *chunk, uint64_t stamp, uint64_t position)
{
    place *best = NULL;
    for (place *p = places; p < places + count; p++)
        if (p->stamp == stamp && p->chunk_offset == chunk->offset && p->position <= position &&
            (!best || p->position > best->position))
            best = p;
    return best;
}

static void drop(place *p)
{
    stash_inflater_free(p->inflater);
    *p = places[--count];
}

void stash_park(const stash_chunk *chunk, uint64_t stamp, stash_inflater *inflater)
{
    uint64_t position = stash_inflater_state(inflater)->produced;
    stash_lock(STASH_LOCK_PARKED);
    const place *same = furthest(chunk, stamp, position);
    stash_inflater *copy =
        same && same->position == position ? NULL : stash_inflater_copy(inflater);
    if (copy && count == MOST_PARKED) {
        place *oldest = places;
        for (place *p = places; p < places + count; p++)
            oldest = p->last_used < oldest->last_used ? p : oldest;
        drop(oldest);
    }
    if (copy)
        places[count++] = (place){chunk->file, stamp, chunk->offset, position, ++clock_ticks, copy};
    stash_unlock(STASH_LOCK_PARKED);
}

stash_inflater *stash_unpark(const stash_chunk *chunk, uint64_t stamp, uint64_t after,
                             uint64_t position)
{
    stash_inflater *copy = NULL;
    stash_lock(STASH_LOCK_PARKED);
    place *best = furthest(chunk, stamp, position);
    if (best && best->position > after) {
        best->last_used = ++clock_ticks;
        copy = stash_inflater_copy(best->inflater);
    }
    stash_unlock(STASH_LOCK_PARKED);
    return copy;
}

void stash_parked_forget(const stash_file *file)
{
    stash_lock(STASH_LOCK_PARKED);
    for (size_t i = count; i-- > 0;)
        if (places[i].file == file)
            drop(&places[i]);
    stash_unlock(STASH_LOCK_PARKED);
}
