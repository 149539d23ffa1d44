/* A .stash's chunks: fetched together, checked, and then decoded. */
#include "engine/decode.h"

#include "codecs/grid.h"
#include "codecs/shuffled_zstd.h"

typedef struct unpacker {
    stash_zstd zstd;
    stash_buffer integers;
    stash_buffer partial; /* a chunk of which only some rows are wanted */
    stash_error *err;
} unpacker;

static size_t chunk_count(const stash_decoding *d)
{
    uint64_t rows = d->item->stored.chunks->rows;
    return (d->row + d->rows - 1) / rows - d->row / rows + 1;
}

static bool is_read_in_place(const stash_decoding *d)
{
    const stash_chunks *chunks = d->item->stored.chunks;
    return chunks->packing == STASH_PACKING_NONE && d->row % chunks->rows == 0 &&
           (d->rows % chunks->rows == 0 || d->row + d->rows == d->item->rows);
}

static stash_status unpack(unpacker *u, const stash_item *item, stash_extent at,
                           const uint8_t *bytes, uint8_t *out, uint64_t rows)
{
    const stash_chunks *chunks = item->stored.chunks;
    const char *path = chunks->sealed.file->path;
    size_t count = rows * item->row_items;
    stash_grid grid = {item->stored.type, chunks->exponent, item->row_items};
    stash_status status;
    if (chunks->packing == STASH_PACKING_GRID) {
        bool is_done =
            stash_grid_decode(&grid, (stash_cursor){bytes, at.size}, out, count, &u->integers);
        status = is_done ? STASH_OK : u->integers.failed ? STASH_NO_MEMORY : STASH_CORRUPT;
    } else {
        STASH_TRY(stash_zstd_check(path, u->err));
        status = stash_zstd_decode(&u->zstd, bytes, at.size, out, count, grid.type->size);
    }
    if (status == STASH_CORRUPT)
        return stash_fail(u->err, STASH_CORRUPT,
                          "%s: the chunk at byte %" PRIu64 " does not decode to its rows", path,
                          at.offset);
    return status == STASH_OK ? STASH_OK : stash_fail_memory(u->err);
}

static stash_status decode_one(unpacker *u, const stash_decoding *d, const stash_extent *at,
                               const uint8_t *bytes)
{
    const stash_chunks *chunks = d->item->stored.chunks;
    size_t row_size = chunks->size / chunks->rows;
    for (uint64_t row = d->row - d->row % chunks->rows; row < d->row + d->rows;
         row += chunks->rows, bytes += at++->size) {
        STASH_TRY(stash_sealed_check(&chunks->sealed, *at, bytes, "chunk", u->err));
        uint64_t rows = stash_min(chunks->rows, d->item->rows - row);
        uint64_t first = stash_max(row, d->row);
        uint64_t wanted = stash_min(row + rows, d->row + d->rows) - first;
        uint8_t *out = d->out + (first - d->row) * row_size;
        const uint8_t *values = bytes;
        if (chunks->packing != STASH_PACKING_NONE) {
            if (wanted < rows && !stash_buffer_reserve(&u->partial, rows * row_size))
                return stash_fail_memory(u->err);
            uint8_t *into = wanted < rows ? u->partial.data : out;
            STASH_TRY(unpack(u, d->item, *at, bytes, into, rows));
            values = into;
        }
        if (values != out)
            memcpy(out, values + (first - row) * row_size, wanted * row_size);
    }
    return STASH_OK;
}

static stash_status fetch(const stash_decoding *list, size_t count, stash_extent *at,
                          stash_read *reads, stash_buffer *scratch, stash_error *err)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const stash_decoding *d = &list[i];
        const stash_stored *stored = &d->item->stored;
        size_t chunks = chunk_count(d);
        STASH_TRY(stash_item_blame(
            d->item, stash_chunks_at(stored, d->row / stored->chunks->rows, chunks, at, err), err));
        reads[i] = (stash_read){stored->chunk.file, at->offset,
                                at[chunks - 1].offset + at[chunks - 1].size - at->offset,
                                is_read_in_place(d) ? d->out : NULL};
        size += reads[i].out ? 0 : reads[i].size;
        at += chunks;
    }
    if (!stash_buffer_reserve(scratch, size + STASH_GRID_PADDING))
        return stash_fail_memory(err);
    memset(scratch->data + size, 0, STASH_GRID_PADDING);
    for (size_t i = count; i-- > 0;)
        if (!reads[i].out)
            reads[i].out = scratch->data + (size -= reads[i].size);
    size_t failed = 0;
    stash_status status = stash_file_read_many(reads, count, &failed, err);
    return stash_item_blame(list[failed].item, status, err);
}

stash_status stash_decode_chunks(const stash_request *request, const stash_decoding *list,
                                 size_t count, stash_worker *worker, stash_error *err)
{
    size_t chunks = 0;
    for (size_t i = 0; i < count; i++)
        chunks += chunk_count(&list[i]);
    stash_read *reads = stash_alloc(1, count * sizeof *reads + chunks * sizeof(stash_extent));
    if (!reads)
        return stash_fail_memory(err);
    stash_extent *at = (stash_extent *)(reads + count);
    unpacker u = {.err = err};
    stash_status status = fetch(list, count, at, reads, &worker->scratch, err);
    for (size_t i = 0; status == STASH_OK && i < count; at += chunk_count(&list[i++]))
        status = stash_item_blame(list[i].item, decode_one(&u, &list[i], at, reads[i].out), err);
    stash_zstd_free(&u.zstd);
    stash_buffer_free(&u.integers);
    stash_buffer_free(&u.partial);
    stash_free(reads);
    return status;
}

stash_status stash_check_mapped_chunks(const stash_item *item, const stash_mapping *mapping,
                                       stash_error *err)
{
    const stash_chunks *chunks = item->stored.chunks;
    stash_extent at[64];
    uint64_t total = stash_divide_up(item->rows, chunks->rows);
    for (uint64_t first = 0; first < total; first += STASH_COUNT_OF(at)) {
        size_t count = stash_min(total - first, STASH_COUNT_OF(at));
        STASH_TRY(stash_chunks_at(&item->stored, first, count, at, err));
        for (size_t i = 0; i < count; i++)
            STASH_TRY(stash_sealed_check(&chunks->sealed, at[i], mapping->data + at[i].offset,
                                         "chunk", err));
    }
    return STASH_OK;
}
