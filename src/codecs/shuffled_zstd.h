/* zstd, on items whose bytes are regrouped: all their first bytes, then all their second, and so
 * on. */
#ifndef STASH_CODECS_SHUFFLED_ZSTD_H
#define STASH_CODECS_SHUFFLED_ZSTD_H

#include "base/error.h"
#include "base/memory.h"

/* Zero is ready to use. It keeps the library's tables between chunks. */
typedef struct stash_zstd {
    void *encoder;
    void *decoder;
    stash_buffer shuffled;
} stash_zstd;

/* Fails, naming the package, in a build without it. */
stash_status stash_zstd_check(const char *path, stash_error *err);
/* Appends a frame; false if memory runs out. */
bool stash_zstd_encode(stash_zstd *z, const uint8_t *items, size_t count, size_t item_size,
                       stash_buffer *out);
/* STASH_CORRUPT and STASH_NO_MEMORY come with no message. */
stash_status stash_zstd_decode(stash_zstd *z, const uint8_t *frame, size_t size, uint8_t *items,
                               size_t count, size_t item_size);
void stash_zstd_free(stash_zstd *z);

#endif
