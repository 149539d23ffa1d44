#include "formats/format.h"

#include "base/limits.h"

stash_status stash_stored_plain(stash_stored *stored, stash_arena *arena, stash_file *file,
                                uint64_t offset, uint64_t size, const stash_type *type, int rank,
                                const uint64_t *shape, stash_error *err)
{
    *stored = (stash_stored){
        .type = type,
        .rank = rank,
        .shape = stash_arena_copy(arena, shape, (size_t)rank * sizeof *shape),
        .chunk = {.file = file, .offset = offset, .stored_size = size, .size = size}};
    return stored->shape ? STASH_OK : stash_fail_memory(err);
}

stash_status stash_stored_npy(stash_stored *stored, stash_arena *arena, stash_chunk chunk,
                              const stash_npy_header *header, stash_error *err)
{
    STASH_TRY(stash_stored_plain(stored, arena, NULL, 0, 0, header->type, header->rank,
                                 header->shape, err));
    stored->chunk = chunk;
    stored->start = header->size;
    /* With one long axis, both orders are the same bytes. */
    int long_axes = 0;
    for (int i = 0; i < header->rank; i++)
        long_axes += header->shape[i] > 1;
    if (header->fortran_order && long_axes > 1)
        stored->order = STASH_ORDER_COLUMNS;
    return STASH_OK;
}

stash_status stash_part_add_key(stash_part *part, stash_text key, stash_error *err)
{
    size_t position;
    bool is_new;
    STASH_TRY(stash_check_limit(STASH_LIMIT_KEY, key.size, part->file->path, err));
    STASH_TRY(stash_keys_add(&part->keys, key, &position, &is_new, err));
    if (!is_new)
        return stash_fail(err, STASH_CORRUPT,
                          "%s: the key \"%.*s\" is repeated, as items %zu and %zu",
                          part->file->path, STASH_SHOW(key), position, part->count);
    part->count++;
    return STASH_OK;
}

stash_status stash_part_load_text(stash_part *part, stash_buffer *text, stash_error *err)
{
    STASH_TRY(stash_check_limit(STASH_LIMIT_HEADER, part->file->size, part->file->path, err));
    return stash_file_load(part->file, 0, part->file->size, text, err);
}

stash_status stash_count_rows(const stash_probe *probe, uint64_t row_size, uint64_t *rows,
                              stash_error *err)
{
    *rows = probe->size / row_size;
    if (probe->size % row_size == 0 || probe->hints->may_be_growing)
        return STASH_OK;
    return stash_fail(err, STASH_CORRUPT,
                      "%s: cut short, with trailing bytes, or of another width: its %" PRIu64
                      " bytes are %" PRIu64 " rows of %" PRIu64 " and %" PRIu64 " left over",
                      probe->path, probe->size, *rows, row_size, probe->size % row_size);
}
