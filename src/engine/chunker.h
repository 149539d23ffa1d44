/* Arrays on their way into a .stash: cut into chunks, encoded on the pool, and described in a head.
 */
#ifndef STASH_ENGINE_CHUNKER_H
#define STASH_ENGINE_CHUNKER_H

#include "codecs/grid.h"
#include "formats/stash.h"

/* The style of an array that is the first member of a stash_carried. Only convert makes those. */
#define STASH_STYLE_CARRIED ((stash_style)31)

/* Encoded chunks that hold an array's rows; those of lilcom perhaps more on either side. */
typedef struct stash_carried {
    stash_array array;
    stash_packing packing;
    int exponent;
    uint64_t blob_rows;
    uint64_t skipped_rows;
    uint64_t stored_rows;
    size_t count;
    const uint8_t *bytes;
    const stash_block *blobs; /* within `bytes` */
} stash_carried;

enum { STASH_CHUNKER_TASKS = 32 };

/* Set the first five, and leave the rest zero. */
typedef struct stash_chunker {
    const stash_run *run;
    stash_sink *sink;
    uint64_t identity;
    bool compresses;
    double max_error;
    const stash_chunks *model; /* if set, the next array takes its codec */
                               /* The array being written: */
    stash_packing packing;
    stash_grid grid;
    uint64_t chunk_rows;
    size_t chunk_size;
    uint64_t offset;
    stash_buffer table; /* each chunk's end in eight bytes, and its checksum */
    stash_buffer waiting;
    stash_buffer sizes;
    stash_buffer encoded[STASH_CHUNKER_TASKS];
} stash_chunker;

/* An array in parts. `shape` need not have its rows until the end, which appends the value to
 * `head`. */
stash_status stash_chunker_begin(stash_chunker *c, const stash_type *type, int rank,
                                 const uint64_t *shape, stash_error *err);
stash_status stash_chunker_add(stash_chunker *c, const uint8_t *data, size_t size,
                               stash_error *err);
stash_status stash_chunker_end(stash_chunker *c, int rank, const uint64_t *shape,
                               stash_buffer *head, stash_error *err);
/* A whole value, whose arrays are fully described. */
stash_status stash_chunker_put(stash_chunker *c, const stash_value *value, stash_buffer *head,
                               stash_error *err);
void stash_chunker_free(stash_chunker *c);

#endif
