#include "fault_backend.h"

#define LOCAL stash_backend_local()

static int injected(faults *f)
{
    return ++f->calls == f->fail_at ? f->error : 0;
}

static size_t shortened(const faults *f, size_t size)
{
    return f->most_bytes > 0 && size > f->most_bytes ? f->most_bytes : size;
}

static int fault_stat(void *context, const char *path, stash_file_info *info)
{
    int error = injected(context);
    return error ? error : LOCAL->stat(NULL, path, info);
}

static int fault_open(void *context, const char *path, stash_handle *file, stash_file_info *info)
{
    int error = injected(context);
    error = error ? error : LOCAL->open(NULL, path, file, info);
    ((faults *)context)->open_files += error == 0;
    return error;
}

static int fault_restat(void *context, stash_handle file, stash_file_info *info)
{
    int error = injected(context);
    return error ? error : LOCAL->restat(NULL, file, info);
}

static void fault_read_many(void *context, stash_range *ranges, size_t count)
{
    faults *f = context;
    f->read_calls++;
    for (size_t i = 0; i < count; i++) {
        stash_range range = ranges[i];
        range.size = shortened(f, range.size);
        range.result = -injected(f);
        if (range.result == 0)
            LOCAL->read_many(NULL, &range, 1);
        ranges[i].result = range.result;
        f->ranges++;
        f->bytes_read += range.result;
    }
}

static void fault_close(void *context, stash_handle file)
{
    ((faults *)context)->open_files--;
    LOCAL->close(NULL, file);
}

static int fault_list(void *context, const char *folder, stash_list_visitor visit, void *visitor)
{
    int error = injected(context);
    return error ? error : LOCAL->list(NULL, folder, visit, visitor);
}

static const void *fault_map(void *context, stash_handle file, uint64_t size, stash_access access)
{
    ((faults *)context)->maps++;
    return injected(context) ? NULL : LOCAL->map(NULL, file, size, access);
}

static void fault_unmap(void *context, const void *data, uint64_t size)
{
    LOCAL->unmap(NULL, data, size);
}

static bool fault_is_cached(void *context, stash_handle file, uint64_t offset, const void *mapped)
{
    return !((faults *)context)->seems_cold;
}

static void fault_prefetch(void *context, stash_handle file, uint64_t offset, uint64_t size)
{
    ((faults *)context)->prefetched += (long)size;
}

static int fault_stage(void *context, const char *path, stash_handle *staged)
{
    int error = injected(context);
    return error ? error : LOCAL->stage(NULL, path, staged);
}

static int64_t fault_write(void *context, stash_handle staged, uint64_t offset, const void *data,
                           size_t size)
{
    faults *f = context;
    int error = injected(f);
    f->has_unsynced_writes = true;
    return error ? -error : LOCAL->write(NULL, staged, offset, data, shortened(f, size));
}

static int fault_truncate(void *context, stash_handle staged, uint64_t size)
{
    int error = injected(context);
    ((faults *)context)->has_unsynced_writes = true;
    return error ? error : LOCAL->truncate(NULL, staged, size);
}

static int fault_sync(void *context, stash_handle staged)
{
    int error = injected(context);
    ((faults *)context)->has_unsynced_writes &= error != 0;
    return error;
}

static int fault_publish(void *context, stash_handle staged, bool replace)
{
    faults *f = context;
    int error = injected(f);
    f->published_unsynced |= f->has_unsynced_writes;
    return error ? error : LOCAL->publish(NULL, staged, replace);
}

static void fault_discard(void *context, stash_handle staged)
{
    LOCAL->discard(NULL, staged);
}

static int fault_extend(void *context, const char *path, stash_handle *staged, uint64_t *size)
{
    int error = injected(context);
    return error ? error : LOCAL->extend(NULL, path, staged, size);
}

static int fault_remove(void *context, const char *path)
{
    int error = injected(context);
    return error ? error : LOCAL->remove(NULL, path);
}

static int fault_make_folder(void *context, const char *path)
{
    int error = injected(context);
    return error ? error : LOCAL->make_folder(NULL, path);
}

static int64_t fault_read_staged(void *context, stash_handle staged, uint64_t offset, void *out,
                                 size_t size)
{
    int error = injected(context);
    return error ? -error : LOCAL->read_staged(NULL, staged, offset, out, shortened(context, size));
}

static int fault_retarget(void *context, stash_handle staged, const char *path)
{
    int error = injected(context);
    return error ? error : LOCAL->retarget(NULL, staged, path);
}

static int fault_share(void *context, const char *path, uint64_t size, bool creates, void **data)
{
    int error = injected(context);
    return error ? error : LOCAL->share(NULL, path, size, creates, data);
}

const stash_backend *fault_backend(void)
{
    static const stash_backend backend = {
        .struct_size = sizeof backend,
        .stat = fault_stat,
        .open = fault_open,
        .restat = fault_restat,
        .read_many = fault_read_many,
        .close = fault_close,
        .list = fault_list,
        .map = fault_map,
        .unmap = fault_unmap,
        .is_cached = fault_is_cached,
        .prefetch = fault_prefetch,
        .stage = fault_stage,
        .write = fault_write,
        .truncate = fault_truncate,
        .sync = fault_sync,
        .publish = fault_publish,
        .discard = fault_discard,
        .extend = fault_extend,
        .remove = fault_remove,
        .make_folder = fault_make_folder,
        .read_staged = fault_read_staged,
        .retarget = fault_retarget,
        .share = fault_share,
    };
    return &backend;
}
