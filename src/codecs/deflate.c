#include "codecs/deflate.h"

#include "base/checked.h"

#define ZLIB_CONST
#include <zlib.h>

struct stash_inflater {
    z_stream stream;
    stash_inflated state;
    bool is_gzip;
};

uint32_t stash_crc32(uint32_t crc, const void *data, size_t size)
{
    return size > 0 ? (uint32_t)crc32_z(crc, data, size) : crc;
}

uint32_t stash_crc32_join(uint32_t first, uint32_t second, uint64_t second_size)
{
    return (uint32_t)crc32_combine(first, second, (z_off_t)second_size);
}

static void *zlib_alloc(void *unused, uInt count, uInt size)
{
    return stash_alloc(count, size);
}

static void zlib_free(void *unused, void *memory)
{
    stash_free(memory);
}

static stash_inflater *make_inflater(bool is_gzip)
{
    stash_inflater *inflater = stash_alloc(1, sizeof *inflater);
    if (!inflater)
        return NULL;
    *inflater =
        (stash_inflater){.stream = {.zalloc = zlib_alloc, .zfree = zlib_free}, .is_gzip = is_gzip};
    if (inflateInit2(&inflater->stream, is_gzip ? 16 + MAX_WBITS : -MAX_WBITS) == Z_OK)
        return inflater;
    stash_free(inflater);
    return NULL;
}

stash_inflater *stash_inflater_new(void)
{
    return make_inflater(false);
}

stash_inflater *stash_inflater_new_gzip(void)
{
    return make_inflater(true);
}

stash_inflater *stash_inflater_copy(stash_inflater *inflater)
{
    stash_inflater *copy = stash_alloc(1, sizeof *copy);
    if (!copy)
        return NULL;
    copy->state = inflater->state;
    copy->is_gzip = inflater->is_gzip;
    if (inflateCopy(&copy->stream, &inflater->stream) == Z_OK)
        return copy;
    stash_free(copy);
    return NULL;
}

void stash_inflater_free(stash_inflater *inflater)
{
    if (inflater)
        inflateEnd(&inflater->stream);
    stash_free(inflater);
}

const stash_inflated *stash_inflater_state(const stash_inflater *inflater)
{
    return &inflater->state;
}

stash_status stash_inflate(stash_inflater *inflater, const uint8_t *in, size_t in_size,
                           uint8_t *out, size_t out_size, const char *path, stash_error *err)
{
    z_stream *stream = &inflater->stream;
    stash_inflated *state = &inflater->state;
    stream->next_in = in;
    stream->avail_in = (uInt)stash_min(in_size, UINT32_MAX);
    stream->next_out = out;
    stream->avail_out = (uInt)stash_min(out_size, UINT32_MAX);
    int result = inflate(stream, Z_NO_FLUSH);
    size_t made = (size_t)(stream->next_out - out);
    state->consumed += (uint64_t)(stream->next_in - in);
    state->produced += made;
    if (!inflater->is_gzip)
        state->crc = stash_crc32(state->crc, out, made);
    state->ended = result == Z_STREAM_END;
    if (result == Z_MEM_ERROR)
        return stash_fail_memory(err);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return stash_fail(err, STASH_CORRUPT, "%s: the compressed data is damaged: %s", path,
                          stream->msg ? stream->msg : "not deflate");
    return STASH_OK;
}

uint64_t stash_gzip_least_size(const uint8_t *member, size_t size, uint64_t produced)
{
    /* Its last bytes give the size modulo 2^32. If it is too short to wrap that, output beyond them
     * is damage, which inflating reports. */
    if (size < UINT32_MAX / STASH_DEFLATE_MOST_RATIO)
        return produced;
    return produced + (uint32_t)(stash_load_le(member + size - 4, 4) - produced);
}

bool stash_deflate_blocks(stash_buffer *out, const void *data, size_t size)
{
    z_stream stream = {.zalloc = zlib_alloc, .zfree = zlib_free};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return false;
    /* The bound leaves out the empty block that a flush adds. */
    size_t room = deflateBound(&stream, size) + 16;
    bool made = stash_buffer_reserve(out, out->size + room);
    if (made) {
        stream.next_in = data;
        stream.avail_in = (uInt)size;
        stream.next_out = out->data + out->size;
        stream.avail_out = (uInt)room;
        made = deflate(&stream, Z_SYNC_FLUSH) == Z_OK && stream.avail_out > 0;
        out->size += stream.total_out;
    }
    deflateEnd(&stream);
    return made;
}

bool stash_deflate_stored_blocks(stash_buffer *out, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size; done += UINT16_MAX) {
        size_t block = stash_min(size - done, UINT16_MAX);
        stash_buffer_append_le(out, 0, 1);
        stash_buffer_append_le(out, block, 2);
        stash_buffer_append_le(out, ~block, 2);
        stash_buffer_append(out, data + done, block);
    }
    return !out->failed;
}

bool stash_deflate_last_block(stash_buffer *out)
{
    return stash_buffer_append(out, "\x03\x00", 2);
}
