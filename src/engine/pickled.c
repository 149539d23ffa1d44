/* Getting a pickle into memory. From a mapping, parsing touches little but the opcodes, so one
 * field costs far less than the item. */
#include "engine/plan.h"

#include "base/limits.h"
#include "codecs/deflate.h"

/* Beyond this, waiting for a few cold pages beats reading it all. */
#define ALWAYS_MAPPED (16 * STASH_MIB)

/* Asking costs a system call, so after a long run of hits only some items are asked about. */
static bool seems_cached(stash_file *file, uint64_t offset)
{
    static _Thread_local uint64_t hits;
    bool is_hit = (hits > 64 && hits % 8 != 0) || stash_file_is_cached(file, offset);
    hits = is_hit ? hits + 1 : 0;
    return is_hit;
}

/* Parsing waits for each place that it jumps to. The two ends are known, and small fields tend to
 * lie in the last pages. */
static void expect_pickle(stash_file *file, uint64_t offset, uint64_t size)
{
    uint64_t end = stash_min(size, 512);
    stash_file_expect(file, offset, end);
    for (uint64_t back = 4 * STASH_KIB; back < stash_min(size, 32 * STASH_KIB);
         back += 4 * STASH_KIB)
        stash_file_expect(file, offset + size - back, 1);
    stash_file_expect(file, offset + size - end, end);
}

static stash_status load(stash_catalog *catalog, stash_item *item, stash_arena *arena,
                         stash_cursor *bytes, stash_error *err)
{
    const stash_chunk *chunk = &item->stored.chunk;
    uint64_t offset = chunk->offset + item->stored.start;
    *bytes = (stash_cursor){.left = item->rows};
    if (chunk->codec == STASH_CODEC_NONE && !chunk->checked && bytes->left > 0) {
        expect_pickle(chunk->file, offset, bytes->left);
        STASH_TRY(stash_file_check(chunk->file, err));
        const stash_mapping *mapping = stash_file_map(
            chunk->file, bytes->left > ALWAYS_MAPPED ? STASH_ACCESS_ANY : STASH_ACCESS_RANDOM);
        if (mapping && (bytes->left <= STASH_HEAD_SIZE || bytes->left > ALWAYS_MAPPED ||
                        seems_cached(chunk->file, offset + bytes->left / 3))) {
            bytes->at = mapping->data + offset;
            return STASH_OK;
        }
    }
    stash_result result = {.data = stash_alloc(bytes->left, 1), .type = item->type};
    if (!result.data || !stash_arena_defer(arena, stash_free, result.data))
        return stash_fail_memory(err);
    bytes->at = result.data;
    stash_request request;
    stash_item unnamed = {.part = item->part};
    stash_item_take_stored(&unnamed, &item->stored);
    STASH_TRY(stash_request_init(&request, catalog, NULL, false, err));
    request.may_map = false;
    return stash_read_rows(&request, &unnamed, 0, item->rows, &result, err);
}

static stash_status gunzip(stash_inflater *inflater, stash_cursor in, stash_buffer *out,
                           const char *path, stash_error *err)
{
    const stash_inflated *state = stash_inflater_state(inflater);
    while (!state->ended) {
        uint64_t least = stash_gzip_least_size(in.at, in.left, out->size);
        STASH_TRY(stash_check_limit(STASH_LIMIT_CHUNK, least, path, err));
        if (!stash_buffer_reserve(out, 2 * stash_max(out->size, in.left) + 64))
            return stash_fail_memory(err);
        STASH_TRY(stash_inflate(inflater, in.at + state->consumed, in.left - state->consumed,
                                out->data + out->size, out->capacity - out->size, path, err));
        if (!state->ended && state->produced == out->size)
            return stash_fail(err, STASH_CORRUPT, "%s: the gzipped item is cut short", path);
        out->size = state->produced;
    }
    return STASH_OK;
}

stash_status stash_item_pickle(stash_catalog *catalog, stash_item *item, stash_arena *arena,
                               stash_cursor *bytes, stash_error *err)
{
    STASH_TRY(load(catalog, item, arena, bytes, err));
    if (item->stored.pickling != STASH_PICKLE_GZIPPED)
        return STASH_OK;
    stash_buffer plain = {0};
    stash_inflater *inflater = stash_inflater_new_gzip();
    stash_status status = inflater ? gunzip(inflater, *bytes, &plain, item->part->file->path, err)
                                   : stash_fail_memory(err);
    stash_inflater_free(inflater);
    *bytes = (stash_cursor){plain.data, plain.size};
    return stash_arena_defer(arena, stash_free, plain.data) ? status : stash_fail_memory(err);
}
