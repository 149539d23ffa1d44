/* Opening, committing and closing a Writer. */
#include "engine/writer.h"

#include "base/limits.h"
#include "base/thread.h"
#include "io/paths.h"
#include "io/system.h"

#define WRITABLE "npy, npz, raw, ark or hdf5"

static stash_status choose_format(stash_writer *writer, const stash_write_options *options,
                                  stash_error *err)
{
    const char *path = writer->path;
    writer->format = stash_format_of_path(path);
    if (options->format)
        STASH_TRY(stash_format_named(options->format, &writer->format, err));
    if (!writer->format)
        return stash_fail(err, STASH_INVALID,
                          "%s: its suffix tells no format; give the format " WRITABLE, path);
    if (!writer->format->writer)
        return stash_fail(err, STASH_UNSUPPORTED,
                          "%s: %s cannot be written; the formats that can are " WRITABLE, path,
                          writer->format->name);
    if (!options->codec || strcmp(options->codec, "none") == 0)
        return STASH_OK;
    const char *const *methods = writer->format->writer->methods;
    for (int i = 0; methods && methods[i]; i++)
        writer->method = strcmp(options->codec, methods[i]) == 0 ? i + 1 : writer->method;
    if (writer->method > 0)
        return STASH_OK;
    if (strcmp(options->codec, "deflate") != 0 || !writer->format->writer->may_deflate)
        return stash_fail(err, STASH_UNSUPPORTED, "%s: %s has no codec \"%s\"", path,
                          writer->format->name, options->codec);
    writer->codec = STASH_CODEC_DEFLATE;
    return STASH_OK;
}

static stash_status open_old(stash_writer *writer, stash_error *err)
{
    stash_entry entry = {.path = writer->path,
                         .io = writer->io,
                         .hints = {.format = writer->format, .type = stash_type_of(STASH_UINT8)}};
    STASH_TRY(stash_part_open(&writer->old, &entry, false, err));
    for (size_t i = 0; i < writer->old->keys.count; i++) {
        size_t position;
        bool is_new;
        STASH_TRY(stash_keys_add(&writer->keys, stash_keys_at(&writer->old->keys, i), &position,
                                 &is_new, err));
    }
    return STASH_OK;
}

static stash_status claim_target(stash_writer *writer, stash_write_mode mode, stash_error *err)
{
    /* Staging takes the lock, so what is seen of the target afterwards stays true. */
    STASH_TRY(stash_sink_open(&writer->output.sink, writer->io, writer->path, err));
    stash_file_info info;
    int failure = writer->io.backend->stat(writer->io.context, writer->path, &info);
    if (failure == ENOENT)
        return STASH_OK;
    if (failure == 0 && (mode == STASH_CREATE || info.is_folder))
        failure = mode == STASH_CREATE ? EEXIST : EISDIR;
    if (failure != 0)
        return stash_fail_os(err, failure, writer->path, "write");
    writer->may_replace = true;
    writer->adds = mode == STASH_APPEND && info.size > 0;
    return writer->adds ? open_old(writer, err) : STASH_OK;
}

static stash_status set_up(stash_writer *writer, const char *path, const stash_write_options *given,
                           stash_error *err)
{
    stash_write_options options;
    STASH_TRY(stash_copy_options(&options, sizeof options, given, err));
    if (!path || !path[0] || (unsigned)options.mode > STASH_APPEND)
        return stash_fail(err, STASH_INVALID, "a writer needs a path and a valid mode");
    STASH_TRY(stash_io_for_paths(&writer->io, options.backend, options.backend_context, err));
    const char *folder = options.backend ? NULL : stash_working_folder(&writer->arena);
    writer->path = stash_path_join(&writer->arena, folder, path);
    if (!writer->path)
        return stash_fail_memory(err);
    STASH_TRY(choose_format(writer, &options, err));
    writer->run = (stash_run){options.threads ? options.threads : stash_default_threads(),
                              options.progress, options.progress_context};
    writer->fork_generation = stash_fork_generation();
    writer->may_replace = options.mode == STASH_REPLACE;
    writer->encoder = (stash_encoder){.run = &writer->run,
                                      .sink = &writer->output.sink,
                                      .item = &writer->item,
                                      .needs_crc32 = writer->format->writer->has_crc32,
                                      .collects = writer->format->writer->put != NULL};
    return claim_target(writer, options.mode, err);
}

stash_status stash_writer_open(stash_writer **writer, const char *path,
                               const stash_write_options *options, stash_error *err)
{
    *writer = NULL;
    stash_writer *made = stash_alloc_zeroed(1, sizeof *made);
    stash_status status = made ? set_up(made, path, options, err) : stash_fail_memory(err);
    if (status == STASH_OK)
        *writer = made;
    else
        stash_writer_close(made);
    return status;
}

static void drop_output(stash_writer *writer)
{
    stash_output *output = &writer->output;
    if (output->state && writer->format->writer->free)
        writer->format->writer->free(output);
    stash_sink_close(&output->sink);
    stash_arena_free(&output->arena);
    *output = (stash_output){0};
    stash_part_close(writer->old);
    writer->old = NULL;
}

stash_status stash_writer_check_usable(const stash_writer *writer, stash_error *err)
{
    if (writer->fork_generation != stash_fork_generation())
        return stash_fail(err, STASH_INVALID,
                          "%s: this writer belongs to the process that this one was forked from",
                          writer->path);
    if (writer->has_failed)
        return stash_fail(
            err, STASH_IO,
            "%s: an earlier failure ended this writer; only what was committed is kept",
            writer->path);
    return STASH_OK;
}

stash_status stash_writer_settle(stash_writer *writer, stash_status status)
{
    if (status != STASH_OK && status != STASH_INVALID && status != STASH_UNSUPPORTED &&
        status != STASH_LIMIT && status != STASH_CANCELLED) {
        writer->has_failed = true;
        writer->is_streaming = false;
        drop_output(writer);
    }
    return status;
}

stash_status stash_writer_prepare(stash_writer *writer, stash_error *err)
{
    stash_output *output = &writer->output;
    const stash_format_writer *format = writer->format->writer;
    if (output->state)
        return STASH_OK;
    if (!output->sink.is_open)
        STASH_TRY(stash_sink_open(&output->sink, writer->io, writer->path, err));
    if (writer->adds && !writer->old)
        STASH_TRY(open_old(writer, err));
    output->state = stash_arena_alloc(&output->arena, 1, format->state_size);
    if (!output->state)
        return stash_fail_memory(err);
    if (!writer->adds)
        return STASH_OK;
    output->count = writer->old->count;
    stash_status status = format->resume(output, writer->old, err);
    /* Going on without the old content would replace it. */
    if (status != STASH_OK)
        stash_writer_settle(writer, STASH_IO);
    return status;
}

static stash_status publish(stash_writer *writer, stash_error *err)
{
    const stash_format_writer *format = writer->format->writer;
    STASH_TRY(stash_writer_prepare(writer, err));
    if (format->finish)
        STASH_TRY(format->finish(&writer->output, err));
    STASH_TRY(stash_sink_publish(&writer->output.sink, writer->may_replace, err));
    drop_output(writer);
    writer->may_replace = writer->adds = true;
    /* This takes the lock again. If it fails, so will the next write, with the reason. */
    (void)stash_sink_open(&writer->output.sink, writer->io, writer->path, NULL);
    return STASH_OK;
}

stash_status stash_writer_commit(stash_writer *writer, stash_error *err)
{
    STASH_TRY(stash_writer_check_usable(writer, err));
    if (writer->is_streaming)
        return stash_fail(err, STASH_INVALID, "%s: a stream is still open", writer->path);
    if (writer->adds && !writer->output.state)
        return STASH_OK;
    return stash_writer_settle(writer, publish(writer, err));
}

bool stash_writer_contains(const stash_writer *writer, const char *key, size_t key_size)
{
    size_t position;
    return stash_keys_find(&writer->keys, (stash_text){key, key_size}, &position);
}

void stash_writer_close(stash_writer *writer)
{
    if (!writer)
        return;
    drop_output(writer);
    stash_encoder_free(&writer->encoder);
    stash_keys_free(&writer->keys);
    stash_arena_free(&writer->item_arena);
    stash_arena_free(&writer->arena);
    stash_free(writer);
}
