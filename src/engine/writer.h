/* A Writer. For any format but our own, everything goes to a staged file, which a commit publishes.
 * To add to a target, whether by appending or after a commit, its content is first copied into a
 * new staged file. */
#ifndef STASH_ENGINE_WRITER_H
#define STASH_ENGINE_WRITER_H

#include "engine/appender.h"
#include "engine/encoder.h"
#include "engine/part.h"

struct stash_writer {
    stash_arena arena;
    const char *path;
    stash_io io;
    const stash_format *format;
    stash_codec codec;
    int method;
    stash_run run;
    uint64_t fork_generation;
    bool has_failed;
    stash_appender *appender; /* for a .stash, instead of all up to the item */
    bool may_replace;         /* the target, at the next commit */
    bool adds;                /* to what the target holds */
    stash_keys keys;
    stash_write_options options;
    stash_buffer pairs; /* of the metadata, for a format other than .stash */
    stash_value metadata;
    uint64_t data_size; /* of all the arrays that it has been given */

    stash_part *old;     /* the target being added to */
    stash_output output; /* its state is NULL until something is written after a commit */

    /* The item being written: */
    bool is_streaming;
    bool is_named;
    stash_item_frame item;
    stash_arena item_arena;
    uint64_t item_start;
    stash_encoder encoder;
};

stash_status stash_writer_check_usable(const stash_writer *writer, stash_error *err);
/* Its metadata, and what its records are read as by default. Only a .stash keeps the latter. */
stash_status stash_writer_describe(stash_writer *writer, const stash_value *metadata,
                                   const char *default_field, double default_pad, stash_error *err);
/* An array of a known shape, whose bytes come in parts. stash_writer_stream_end ends it. */
stash_status stash_writer_begin_sized(stash_writer *writer, stash_text key,
                                      const stash_array *layout, stash_error *err);
stash_status stash_writer_add_bytes(stash_writer *writer, const void *data, size_t size,
                                    stash_error *err);
/* Commits, and gives the size of what it wrote: of the file, or of the tensors in all its shards.
 */
stash_status stash_writer_finish(stash_writer *writer, uint64_t *size, stash_error *err);
bool stash_writer_keeps_metadata(const stash_writer *writer);
/* How many items it has. */
uint64_t stash_writer_count(const stash_writer *writer);
/* Makes `output` ready for an item. */
stash_status stash_writer_prepare(stash_writer *writer, stash_error *err);
/* Ends the writer if `status` may have left its file in an unknown state. Passes it on. */
stash_status stash_writer_settle(stash_writer *writer, stash_status status);

#endif
