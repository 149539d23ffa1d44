/* Reading just the bytes that some rows of a Kaldi object need. */
#include "engine/decode.h"

#include "codecs/kaldi.h"

/* Skipping less than this of each column saves less than another read costs. */
enum { LEAST_SKIPPED = 4096 };

static stash_status decode_columns(const stash_decoding *d, stash_buffer *scratch, stash_error *err)
{
    const stash_chunk *chunk = &d->item->stored.chunk;
    const stash_kaldi_header *header = d->item->stored.detail;
    size_t height = header->shape[0];
    size_t width = header->shape[1];
    size_t lead = width * STASH_KALDI_QUANTILE_BYTES;
    if (height - d->rows < LEAST_SKIPPED) {
        STASH_TRY(stash_file_load(chunk->file, chunk->offset, chunk->stored_size, scratch, err));
        stash_kaldi_decode_columns(header, d->out, scratch->data, scratch->data + lead + d->row,
                                   height, d->rows);
        return STASH_OK;
    }
    stash_read *reads = stash_alloc(width + 1, sizeof *reads);
    if (!reads || !stash_buffer_reserve(scratch, lead + width * d->rows)) {
        stash_free(reads);
        return stash_fail_memory(err);
    }
    reads[0] = (stash_read){chunk->file, chunk->offset, lead, scratch->data};
    for (size_t i = 0; i < width; i++)
        reads[i + 1] = (stash_read){chunk->file, chunk->offset + lead + i * height + d->row,
                                    d->rows, scratch->data + lead + i * d->rows};
    stash_status status = stash_file_read_many(reads, width + 1, NULL, err);
    stash_free(reads);
    if (status == STASH_OK)
        stash_kaldi_decode_columns(header, d->out, scratch->data, scratch->data + lead, d->rows,
                                   d->rows);
    return status;
}

static stash_status decode_one(const stash_decoding *d, stash_buffer *scratch, stash_error *err)
{
    const stash_chunk *chunk = &d->item->stored.chunk;
    const stash_kaldi_header *header = d->item->stored.detail;
    if (header->kind == STASH_KALDI_CM)
        return decode_columns(d, scratch, err);
    size_t row_size = header->data_size / header->shape[0];
    uint64_t offset = chunk->offset + d->row * row_size;
    STASH_TRY(stash_file_load(chunk->file, offset, d->rows * row_size, scratch, err));
    if (header->kind != STASH_KALDI_INTEGERS) {
        stash_kaldi_decode_uniform(header, d->out, scratch->data, d->rows * header->shape[1]);
        return STASH_OK;
    }
    for (size_t i = 0; i < d->rows; i++) {
        if (scratch->data[i * row_size] != sizeof(int32_t))
            return stash_fail(err, STASH_CORRUPT,
                              "%s: damaged, or not a vector: there is no int32 at byte %" PRIu64,
                              chunk->file->path, offset + i * row_size);
        memcpy(d->out + i * sizeof(int32_t), scratch->data + i * row_size + 1, sizeof(int32_t));
    }
    return STASH_OK;
}

stash_status stash_decode_kaldi(const stash_request *request, const stash_decoding *list,
                                size_t count, stash_worker *worker, stash_error *err)
{
    for (const stash_decoding *d = list; d < list + count; d++)
        STASH_TRY(stash_item_blame(d->item, decode_one(d, &worker->scratch, err), err));
    return STASH_OK;
}
