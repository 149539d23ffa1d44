/* Fetching lilcom blobs, decoding them side by side, and telling which arithmetic wrote them.
 *
 * An array is plain unless that blows up on its first blob and fused does not. The verdict holds
 * for the later blobs, whatever the crop; one that blows up under it all the same is given the
 * other. */
#include "engine/decode.h"

#include "codecs/lilcom.h"

#include <math.h>

typedef enum verdict { UNKNOWN, PLAIN, FUSED } verdict;

/* Of recent arrays: a hash of the file's stamp and the offset, with the verdict in its low bits. */
static _Atomic uint64_t verdicts[16384];

static uint64_t verdict_key(const stash_item *item)
{
    const stash_chunk *chunk = &item->stored.chunk;
    return stash_hash_with(chunk->file->stamp << 8, &chunk->offset, sizeof chunk->offset);
}

static verdict recall(const stash_item *item)
{
    uint64_t key = verdict_key(item);
    uint64_t found = verdicts[key / 4 % STASH_COUNT_OF(verdicts)];
    return found / 4 == key / 4 ? (verdict)(found % 4) : UNKNOWN;
}

static void remember(const stash_item *item, verdict v)
{
    uint64_t key = verdict_key(item);
    verdicts[key / 4 % STASH_COUNT_OF(verdicts)] = key / 4 * 4 + v;
}

typedef struct blob {
    const stash_item *item;
    uint64_t index;
    stash_block at;
    stash_lilcom_job job;
    stash_lilcom_job rival; /* the other arithmetic, with no output */
    verdict verdict;
    bool is_fused;
    bool is_due;
} blob;

typedef struct group {
    blob *blobs;
    size_t count;
    stash_lilcom_job **jobs; /* room for one each */
    stash_error *err;
} group;

static stash_status refuse(const group *g, const blob *b, const char *fault)
{
    return stash_item_blame(b->item,
                            stash_fail(g->err, STASH_CORRUPT,
                                       "%s: the lilcom blob at byte %" PRIu64 " cannot be read: %s",
                                       b->item->stored.chunk.file->path, b->at.offset, fault),
                            g->err);
}

static stash_status parse(const group *g, blob *b, const uint8_t *buffer, size_t offset)
{
    const stash_stored *stored = &b->item->stored;
    stash_lilcom_header *header = &b->job.header;
    if (stored->chunks)
        STASH_TRY(stash_item_blame(
            b->item,
            stash_sealed_check(&stored->chunks->sealed, b->at, buffer + offset, "chunk", g->err),
            g->err));
    const char *fault = stash_lilcom_parse(buffer, offset, b->at.size, header);
    if (fault)
        return refuse(g, b, fault);
    uint64_t rows = stash_min(stored->block_rows, stored->shape[0] - b->index * stored->block_rows);
    if (header->shape[0] != rows || !stash_shape_equal(header->shape + 1, header->rank - 1,
                                                       stored->shape + 1, stored->rank - 1))
        return refuse(g, b, "its shape is not that of a chunk of this array");
    return STASH_OK;
}

static stash_status fetch(const group *g, stash_buffer *buffer, stash_read *reads)
{
    size_t size = 0;
    size_t padding = 0;
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        STASH_TRY(stash_item_blame(
            b->item, stash_block_at(&b->item->stored, b->index, &b->at, g->err), g->err));
        size += b->at.size;
        padding = stash_max(padding, stash_lilcom_padding(b->item->row_items));
    }
    if (!stash_buffer_reserve(buffer, size + padding))
        return stash_fail_memory(g->err);
    memset(buffer->data + size, 0, padding);
    size_t count = 0;
    size = 0;
    for (const blob *b = g->blobs; b < g->blobs + g->count; size += b++->at.size) {
        if (count > 0 && b[-1].item == b->item && b[-1].at.offset + b[-1].at.size == b->at.offset)
            reads[count - 1].size += b->at.size;
        else
            reads[count++] = (stash_read){b->item->stored.chunk.file, b->at.offset, b->at.size,
                                          buffer->data + size};
    }
    STASH_TRY(stash_file_read_many(reads, count, NULL, g->err));
    size = 0;
    for (blob *b = g->blobs; b < g->blobs + g->count; size += b++->at.size)
        STASH_TRY(parse(g, b, buffer->data, size));
    return STASH_OK;
}

/* Decodes those that are due: for real, or as their rivals. */
static stash_status run(const group *g, bool as_rivals)
{
    for (int is_fused = 0; is_fused < 2; is_fused++) {
        size_t count = 0;
        for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
            if (!b->is_due || (b->is_fused != as_rivals) != is_fused)
                continue;
            if (as_rivals)
                b->rival = (stash_lilcom_job){.header = b->job.header};
            g->jobs[count++] = as_rivals ? &b->rival : &b->job;
        }
        if (count > 0 && !stash_lilcom_run(g->jobs, count, is_fused))
            return stash_fail_memory(g->err);
    }
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        if (b->job.is_damaged)
            return refuse(g, b, "it is damaged or cut short: its values do not end where it does");
        b->is_due = as_rivals && b->is_due && stash_lilcom_loses(b->job.largest, b->rival.largest);
        b->is_fused ^= b->is_due;
    }
    return STASH_OK;
}

/* Tries the other arithmetic on the first blobs, or on the later ones, that look blown up. */
static stash_status challenge(const group *g, bool of_first)
{
    for (blob *b = g->blobs; b < g->blobs + g->count; b++)
        b->is_due = !b->item->stored.chunks && (b->index == 0) == of_first &&
                    !(of_first && b->verdict != UNKNOWN) && stash_lilcom_is_suspect(&b->job);
    STASH_TRY(run(g, true));
    return run(g, false);
}

static stash_status decode(blob *blobs, size_t count, stash_lilcom_mode mode, stash_buffer *buffer,
                           stash_error *err);

static bool needs_verdict(const blob *b)
{
    return b->verdict == UNKNOWN && stash_lilcom_has_dialects(&b->job.header);
}

/* For crops that leave out their array's first blob. If that is damaged, they go by their own. */
static stash_status probe_first_blobs(const group *g)
{
    blob *probes = stash_alloc(g->count, sizeof *probes);
    if (!probes)
        return stash_fail_memory(g->err);
    size_t count = 0;
    for (const blob *b = g->blobs; b < g->blobs + g->count; b++)
        if (needs_verdict(b) && (count == 0 || probes[count - 1].item != b->item))
            probes[count++] = (blob){.item = b->item};
    stash_buffer buffer = {0};
    stash_status status =
        count > 0 ? decode(probes, count, STASH_LILCOM_AUTO, &buffer, g->err) : STASH_OK;
    bool is_any_damaged = status == STASH_CORRUPT;
    for (size_t i = 0;
         is_any_damaged && i < count && (status == STASH_OK || status == STASH_CORRUPT); i++) {
        probes[i] = (blob){.item = probes[i].item};
        status = decode(&probes[i], 1, STASH_LILCOM_AUTO, &buffer, g->err);
    }
    const blob *probe = probes;
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        if (needs_verdict(b)) {
            probe += probe->item != b->item;
            b->verdict = probe->verdict;
        }
    }
    stash_buffer_free(&buffer);
    stash_free(probes);
    return status == STASH_CORRUPT ? STASH_OK : status;
}

static stash_status settle_arithmetic(const group *g)
{
    STASH_TRY(challenge(g, true));
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        if (b->index == 0) {
            b->verdict = b->is_fused || b->verdict == FUSED ? FUSED : PLAIN;
            remember(b->item, b->verdict);
        } else if (b > g->blobs && b[-1].item == b->item) {
            b->verdict = b[-1].verdict;
        }
    }
    STASH_TRY(probe_first_blobs(g));
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        b->is_due =
            b->verdict == FUSED && !b->is_fused && stash_lilcom_has_dialects(&b->job.header);
        b->is_fused |= b->is_due;
    }
    STASH_TRY(run(g, false));
    return challenge(g, false);
}

static stash_status decode_fetched(const group *g, stash_lilcom_mode mode)
{
    for (blob *b = g->blobs; b < g->blobs + g->count; b++) {
        b->verdict = mode == STASH_LILCOM_AUTO    ? recall(b->item)
                     : mode == STASH_LILCOM_FUSED ? FUSED
                                                  : PLAIN;
        if (b->item->stored.chunks)
            b->verdict =
                b->item->stored.chunks->packing == STASH_PACKING_LILCOM_FUSED ? FUSED : PLAIN;
        b->is_fused = b->verdict == FUSED && stash_lilcom_has_dialects(&b->job.header);
        b->is_due = true;
    }
    STASH_TRY(run(g, false));
    if (mode == STASH_LILCOM_AUTO)
        STASH_TRY(settle_arithmetic(g));
    for (const blob *b = g->blobs; b < g->blobs + g->count; b++)
        if (isinf(b->job.largest))
            return refuse(g, b,
                          mode == STASH_LILCOM_AUTO
                              ? "it is damaged: it gives NaN or infinity with either arithmetic"
                              : "it gives NaN or infinity with the arithmetic asked for");
    return STASH_OK;
}

static stash_status decode(blob *blobs, size_t count, stash_lilcom_mode mode, stash_buffer *buffer,
                           stash_error *err)
{
    group g = {blobs, count, (stash_lilcom_job **)stash_alloc(count, sizeof(stash_lilcom_job *)),
               err};
    stash_read *reads = stash_alloc(count, sizeof *reads);
    stash_status status = g.jobs && reads ? fetch(&g, buffer, reads) : stash_fail_memory(err);
    if (status == STASH_OK)
        status = decode_fetched(&g, mode);
    stash_free(reads);
    stash_free((void *)g.jobs);
    return status;
}

stash_status stash_decode_lilcom(const stash_request *request, const stash_decoding *list,
                                 size_t count, stash_worker *worker, stash_error *err)
{
    blob *blobs = stash_alloc(count, sizeof *blobs);
    if (!blobs)
        return stash_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const stash_decoding *d = &list[i];
        uint64_t step = d->item->stored.block_rows;
        blobs[i] = (blob){.item = d->item,
                          .index = d->row / step,
                          .job = {.first_row = d->row % step, .rows = d->rows, .out = d->out}};
    }
    stash_status status = decode(blobs, count, request->lilcom, &worker->scratch, err);
    stash_free(blobs);
    return status;
}
