/* Raw deflate and CRC-32, on zlib. */
#ifndef STASH_CODECS_DEFLATE_H
#define STASH_CODECS_DEFLATE_H

#include "base/error.h"
#include "base/memory.h"

/* No deflate stream grows by more than this. */
#define STASH_DEFLATE_MOST_RATIO 1032

uint32_t stash_crc32(uint32_t crc, const void *data, size_t size);
/* The CRC of two runs of bytes, from that of each. */
uint32_t stash_crc32_join(uint32_t first, uint32_t second, uint64_t second_size);

typedef struct stash_inflater stash_inflater;

typedef struct stash_inflated {
    uint64_t consumed;
    uint64_t produced;
    uint32_t crc; /* of all that was produced */
    bool ended;
} stash_inflated;

/* These give NULL if memory runs out. A gzip member checks itself, and leaves `crc` alone. */
stash_inflater *stash_inflater_new_gzip(void);
stash_inflater *stash_inflater_new(void);
stash_inflater *stash_inflater_copy(stash_inflater *inflater);
void stash_inflater_free(stash_inflater *inflater);
const stash_inflated *stash_inflater_state(const stash_inflater *inflater);
/* Goes on until either buffer is used up or the stream ends; the state tells how far it got. */
stash_status stash_inflate(stash_inflater *inflater, const uint8_t *in, size_t in_size,
                           uint8_t *out, size_t out_size, const char *path, stash_error *err);

/* The least that a whole gzip member can inflate to, given that it has `produced` so much. */
uint64_t stash_gzip_least_size(const uint8_t *member, size_t size, uint64_t produced);

/* Each of these appends blocks that stand alone and end on a byte, so that a stream can be made in
 * parallel: any number of the first two, then the last. */
bool stash_deflate_blocks(stash_buffer *out, const void *data, size_t size);
/* Uncompressed: the size depends only on `size`, so it can be overwritten later. */
bool stash_deflate_stored_blocks(stash_buffer *out, const uint8_t *data, size_t size);
bool stash_deflate_last_block(stash_buffer *out);

#endif
