/* Choosing rows and windows. A first row is drawn from all that are live, and drawn again if no
 * window starts there, which needs no index of episodes. Where that fails too often, the windows
 * are listed. */
#include "replay/replay.h"

#include "base/random.h"

#include <math.h>

enum { AT_ONCE = 1024, TRIES_FOR_EACH = 32, SPARE_TRIES = 256 };

typedef struct drawer {
    stash_replay *replay;
    const stash_drawing *asked;
    stash_masses masses;
    size_t drawn;
    stash_error *err;
} drawer;

/* In [0, 1). */
static double random_share(stash_replay *replay)
{
    return (double)(stash_random_next(&replay->random) >> 11) * 0x1p-53;
}

/* The first of the running sums that passes a random share of the last; `rest` is how far into its
 * own part that falls. */
static size_t pick(stash_replay *replay, const double *ends, size_t count, double *rest)
{
    double target = fmin(random_share(replay) * ends[count - 1], nextafter(ends[count - 1], 0));
    size_t first = 0;
    for (size_t left = count; left > 1; left -= left / 2)
        first = ends[first + left / 2 - 1] <= target ? first + left / 2 : first;
    *rest = target - (first > 0 ? ends[first - 1] : 0);
    return first;
}

static uint64_t draw_row(const drawer *d)
{
    const stash_folder *folder = &d->replay->folder;
    if (!d->asked->is_prioritized)
        return stash_random_below(&d->replay->random, folder->rows);
    double rest;
    size_t index = pick(d->replay, d->masses.ends, folder->count, &rest);
    return stash_priorities_find(d->replay, &folder->segments[index], rest);
}

static double mass_at(const drawer *d, uint64_t position)
{
    return d->asked->is_prioritized ? stash_priorities_mass(d->replay, position) : 1;
}

static void accept(drawer *d, uint64_t start, double mass)
{
    const stash_drawing *asked = d->asked;
    /* Another learner may just have lowered the mass below the least that was summed. */
    if (asked->weights)
        asked->weights[d->drawn] =
            asked->is_prioritized ? (float)pow(fmin(d->masses.least / mass, 1), asked->beta) : 1;
    asked->starts[d->drawn++] = start;
}

static stash_status take_step(const stash_gathering *job, size_t index,
                              const stash_segment *segment, const uint8_t *bytes, stash_error *err)
{
    ((uint64_t *)job->context)[index] = stash_load_le(bytes, 4);
    return STASH_OK;
}

/* Unchecked; but a window that a damaged step lets through fails its checksum when it is read. */
static stash_status read_steps(const drawer *d, const uint64_t *positions, size_t count,
                               uint64_t *steps)
{
    stash_gathering job = {positions, count, d->replay->folder.schema.row_size - STASH_ROW_TRAILER,
                           4, take_step};
    job.context = steps;
    stash_run alone = *d->asked->run;
    alone.threads = 1;
    return stash_replay_gather(d->replay, &alone, &job, d->err);
}

static stash_status try_some(drawer *d, size_t tries)
{
    uint64_t reach = d->asked->window - 1;
    uint64_t lasts[AT_ONCE];
    uint64_t steps[AT_ONCE];
    size_t count = 0;
    for (size_t i = 0; i < tries; i++) {
        uint64_t start = draw_row(d);
        lasts[count] = start + reach;
        count += reach == 0 || start + reach < stash_folder_at(&d->replay->folder, start)->run_end;
    }
    if (reach > 0 && count > 0)
        STASH_TRY(read_steps(d, lasts, count, steps));
    for (size_t i = 0; i < count && d->drawn < d->asked->count; i++) {
        double mass = reach == 0 || steps[i] >= reach ? mass_at(d, lasts[i] - reach) : 0;
        if (mass > 0)
            accept(d, lasts[i] - reach, mass);
    }
    return STASH_OK;
}

/* Goes back from episode to episode, as each row's step tells where its own began. */
static stash_status list_windows(const drawer *d, stash_buffer *starts, stash_buffer *ends)
{
    const stash_folder *folder = &d->replay->folder;
    double sum = 0;
    for (uint64_t end = folder->rows, first; end > 0; end = first) {
        uint64_t last = end - 1;
        uint64_t step = 0;
        STASH_TRY(read_steps(d, &last, 1, &step));
        STASH_TRY(stash_run_poll(d->asked->run, folder->rows - end, folder->rows, d->err));
        first = last - stash_min(step, last - stash_folder_at(folder, last)->run_start);
        for (uint64_t start = first; start + d->asked->window <= end; start++) {
            double mass = mass_at(d, start);
            sum += mass;
            if (mass > 0 && !(stash_buffer_append(starts, &start, sizeof start) &&
                              stash_buffer_append(ends, &sum, sizeof sum)))
                return stash_fail_memory(d->err);
        }
    }
    return STASH_OK;
}

static stash_status draw_from_list(drawer *d)
{
    stash_buffer starts = {0};
    stash_buffer ends = {0};
    stash_status status = list_windows(d, &starts, &ends);
    if (status == STASH_OK && ends.size == 0)
        status = stash_fail(d->err, STASH_INVALID,
                            "%s: cannot sample: no episode has %" PRIu64 " live steps in a row%s",
                            d->replay->folder.path, d->asked->window,
                            d->asked->is_prioritized ? " that start at a priority above 0" : "");
    while (status == STASH_OK && d->drawn < d->asked->count) {
        double rest;
        size_t index =
            pick(d->replay, (const double *)ends.data, ends.size / sizeof(double), &rest);
        uint64_t start = ((const uint64_t *)starts.data)[index];
        accept(d, start, mass_at(d, start));
    }
    stash_buffer_free(&starts);
    stash_buffer_free(&ends);
    return status;
}

static stash_status draw(drawer *d)
{
    const stash_folder *folder = &d->replay->folder;
    size_t count = d->asked->count;
    if (d->asked->is_prioritized) {
        STASH_TRY(stash_priorities_sum(d->replay, &d->masses, d->err));
        if (!(d->masses.ends[folder->count - 1] > 0))
            return stash_fail(d->err, STASH_INVALID, "%s: cannot sample: every priority is 0",
                              folder->path);
    }
    for (size_t so_far = 0, tries; d->drawn < count; so_far += tries) {
        if (so_far > d->drawn * TRIES_FOR_EACH + SPARE_TRIES)
            return draw_from_list(d);
        /* As many as should do, by how it has gone so far. */
        tries = stash_min((count - d->drawn) * stash_divide_up(so_far + 1, d->drawn + 1), AT_ONCE);
        STASH_TRY(try_some(d, tries));
    }
    return STASH_OK;
}

stash_status stash_replay_draw(stash_replay *replay, const stash_drawing *drawing, stash_error *err)
{
    if (drawing->count == 0)
        return STASH_OK;
    if (replay->folder.rows == 0)
        return stash_fail(err, STASH_INVALID, "%s: cannot sample: the replay buffer is empty",
                          replay->folder.path);
    drawer d = {replay, drawing, .err = err};
    stash_status status = draw(&d);
    stash_free(d.masses.ends);
    return status;
}
