/* Small pieces, from mappings. Each is a miss in the TLB and in every cache, so the work is to have
 * many on their way at once. The CPU overlaps page walks only for loads that come close together,
 * so each piece's first line is asked for in a burst, well ahead, and the rest just before its
 * turn. */
#include "engine/plan.h"

enum { BURST = 48, PIECES_AHEAD = 4, BYTES_AHEAD = 256, CACHE_LINE = 64, TASK_BYTES = 96 * 1024 };

typedef struct gathering {
    const stash_piece *pieces;
    size_t count;
    size_t per_task;
} gathering;

static inline const uint8_t *source_of(const stash_piece *piece)
{
    return piece->binding->mapped + piece->row * piece->binding->row_stride;
}

static inline void prefetch(const stash_piece *piece)
{
    const uint8_t *at = source_of(piece);
    size_t size = stash_min(piece->rows * piece->binding->row_stride, BYTES_AHEAD);
    for (size_t i = CACHE_LINE; i < size; i += CACHE_LINE)
        __builtin_prefetch(at + i);
    __builtin_prefetch(at + size - 1);
}

static stash_status gather_some(void *context, size_t index, stash_worker *worker, stash_error *err)
{
    const gathering *job = context;
    const stash_piece *piece = job->pieces + index * job->per_task;
    const stash_piece *end = job->pieces + stash_min((index + 1) * job->per_task, job->count);
    const stash_piece *touched = piece;
    for (; piece < end; piece++) {
        const stash_binding *binding = piece->binding;
        if (touched - piece <= PIECES_AHEAD)
            for (int i = 0; i < BURST && touched < end; i++)
                __builtin_prefetch(source_of(touched++));
        if (end - piece > PIECES_AHEAD)
            prefetch(piece + PIECES_AHEAD);
        if (binding->is_copy)
            memcpy(piece->out, source_of(piece), piece->rows * binding->row_stride);
        else if (binding->cast_kernel && !binding->row_prefix)
            binding->cast_kernel(piece->out, source_of(piece), piece->rows * binding->row_values);
        else
            STASH_TRY(stash_convert_rows(binding, piece->out, source_of(piece), piece->row,
                                         piece->rows, err));
    }
    return STASH_OK;
}

stash_status stash_gather(const stash_run *run, const stash_piece *pieces, size_t count,
                          stash_error *err)
{
    /* The first piece is taken as typical. Alone, a thread needs tasks only to be cancelled
     * between. */
    size_t piece_bytes = stash_max(pieces[0].rows * pieces[0].binding->out_row_size, BYTES_AHEAD);
    size_t task_bytes = run->threads > 1 ? TASK_BYTES : 4 * STASH_MIB;
    gathering job = {pieces, count, stash_divide_up(task_bytes, piece_bytes)};
    return stash_pool_run(run, gather_some, &job, stash_divide_up(count, job.per_task), err);
}
