/* Choosing a backend, and the one for a caller's bytes or read function. */
#include "io/backend.h"

#include "base/checked.h"

stash_status stash_io_for_paths(stash_io *io, const stash_backend *backend, void *context,
                                stash_error *err)
{
    *io = (stash_io){backend ? backend : stash_backend_local(), context};
    backend = io->backend;
    if (backend->struct_size < sizeof *backend || !backend->stat || !backend->open ||
        !backend->restat || !backend->read_many || !backend->close)
        return stash_fail(err, STASH_INVALID, "the backend lacks its size or a required function");
    return STASH_OK;
}

static int source_stat(void *context, const char *path, stash_file_info *info)
{
    *info = (stash_file_info){.size = ((const stash_source *)context)->size};
    return 0;
}

static int source_open(void *context, const char *path, stash_handle *file, stash_file_info *info)
{
    file->pointer = context;
    return source_stat(context, path, info);
}

static int source_restat(void *context, stash_handle file, stash_file_info *info)
{
    return source_stat(context, NULL, info);
}

static void source_read_many(void *context, stash_range *ranges, size_t count)
{
    const stash_source *source = context;
    for (stash_range *range = ranges; range < ranges + count; range++) {
        size_t size = stash_min(range->size, source->size - stash_min(range->offset, source->size));
        range->result = (int64_t)size;
        if (size > 0 && source->data)
            memcpy(range->out, (const uint8_t *)source->data + range->offset, size);
        else if (size > 0)
            range->result = source->read(source->context, range->offset, range->out, size);
        if (range->result < 0) {
            /* The caller's function is not run again after it has failed. */
            for (stash_range *later = range + 1; later < ranges + count; later++)
                later->result = range->result;
            return;
        }
    }
}

static void source_close(void *context, stash_handle file)
{
}

static const void *source_map(void *context, stash_handle file, uint64_t size, stash_access access)
{
    return ((const stash_source *)context)->data;
}

stash_io stash_io_for_source(const stash_source *source)
{
    static const stash_backend backend = {
        .struct_size = sizeof backend,
        .stat = source_stat,
        .open = source_open,
        .restat = source_restat,
        .read_many = source_read_many,
        .close = source_close,
        .map = source_map,
    };
    return (stash_io){&backend, (void *)source};
}
