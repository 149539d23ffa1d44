/* torch.save's checkpoints: a zip archive in which FOLDER/data.pkl is a pickle whose tensors are
 * views of the members FOLDER/data/KEY. Containers that hold tensors are flattened, so that each
 * tensor is an item, keyed "a/b"; whatever lies beside them is an item too. */
#include "formats/format.h"

#include "base/json.h"
#include "base/limits.h"
#include "codecs/deflate.h"
#include "codecs/pickle.h"
#include "containers/zip.h"
#include "kernels/kernels.h"

#define PICKLE_NAME "/data.pkl"
#define LEGACY_MAGIC "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

typedef struct member {
    stash_zip_member zip;
    _Atomic uint64_t checked;
} member;

/* A leaf of the pickle's tree. */
typedef struct tensor {
    stash_leaf leaf;
    stash_stored stored; /* for one with a storage, all but its chunk */
    member *storage;
    stash_pickled_array view;
} tensor;

typedef struct archive {
    stash_part *part;
    stash_zip_directory directory;
    stash_keys names;
    member *members;
    stash_text folder;
    stash_buffer name;
    stash_buffer pickle;
    stash_buffer items; /* stash_value */
    uint64_t key_bytes; /* each key repeats those of the containers above it */
} archive;

static bool is_legacy(const stash_probe *probe)
{
    return stash_text_starts((stash_text){(const char *)probe->head, probe->head_size},
                             LEGACY_MAGIC);
}

static int torch_bid(const stash_format *format, const stash_probe *probe)
{
    bool is_zip = stash_zip_has_magic(probe->head, probe->head_size) &&
                  stash_text_ends(stash_zip_first_name(probe->head, probe->head_size), PICKLE_NAME);
    return is_zip || is_legacy(probe) ? STASH_BID_MAGIC : 0;
}

static member *find_member(archive *a, const char *kind, stash_text key)
{
    size_t index;
    a->name.size = 0;
    stash_buffer_append(&a->name, a->folder.data, a->folder.size);
    stash_buffer_append(&a->name, kind, strlen(kind));
    return stash_buffer_append(&a->name, key.data, key.size) &&
                   stash_keys_find(&a->names,
                                   (stash_text){(const char *)a->name.data, a->name.size}, &index)
               ? &a->members[index]
               : NULL;
}

static stash_status list_members(archive *a, stash_error *err)
{
    stash_part *part = a->part;
    STASH_TRY(stash_zip_read_directory(part->file, &a->directory, err));
    a->members = stash_arena_alloc(&part->arena, a->directory.count, sizeof *a->members);
    if (!a->members)
        return stash_fail_memory(err);
    stash_cursor entries = {a->directory.entries.data, a->directory.entries.size, false};
    part->has_checksums = true;
    for (uint64_t i = 0; i < a->directory.count; i++) {
        stash_zip_member zip;
        size_t index;
        bool is_new;
        STASH_TRY(stash_zip_next_member(&entries, &zip, part->file->path, err));
        STASH_TRY(stash_keys_add(&a->names, zip.name, &index, &is_new, err));
        a->members[index].zip = zip;
        if (a->folder.data || !stash_text_ends(zip.name, PICKLE_NAME))
            continue;
        a->folder = (stash_text){zip.name.data, zip.name.size - strlen(PICKLE_NAME)};
        /* torch can be told to write zeros instead. */
        part->has_checksums = zip.crc != 0;
    }
    if (!a->folder.data)
        return stash_fail(err, STASH_CORRUPT, "%s: not a torch checkpoint: it has no data.pkl",
                          part->file->path);
    return STASH_OK;
}

/* `local` is the start of the member's local header. */
static stash_status chunk_of(const stash_part *part, member *m, const uint8_t *local,
                             stash_chunk *chunk, stash_error *err)
{
    size_t size;
    STASH_TRY(stash_zip_local_size(local, &size, part->file->path, err));
    *chunk = (stash_chunk){part->file,
                           m->zip.header_offset + size,
                           m->zip.stored_size,
                           m->zip.size,
                           m->zip.method ? STASH_CODEC_DEFLATE : STASH_CODEC_NONE,
                           m->zip.crc,
                           part->has_checksums ? &m->checked : NULL};
    if (stash_fits(chunk->offset, chunk->stored_size, part->file->size))
        return STASH_OK;
    return stash_fail(err, STASH_CORRUPT, "%s: the member at byte %" PRIu64 " is cut short",
                      part->file->path, m->zip.header_offset);
}

static stash_status inflate_all(stash_buffer *content, uint64_t size, const char *path,
                                stash_error *err)
{
    stash_buffer plain = {0};
    stash_inflater *inflater = stash_inflater_new();
    stash_status status =
        inflater && stash_buffer_reserve(&plain, size + 1)
            ? stash_inflate(inflater, content->data, content->size, plain.data, size + 1, path, err)
            : stash_fail_memory(err);
    plain.size = status == STASH_OK ? stash_inflater_state(inflater)->produced : 0;
    stash_inflater_free(inflater);
    stash_buffer_free(content);
    *content = plain;
    return status;
}

static stash_status load_member(archive *a, member *m, stash_error *err)
{
    stash_file *file = a->part->file;
    uint8_t local[STASH_ZIP_LOCAL_SIZE];
    stash_chunk chunk;
    if (!m)
        return stash_fail_memory(err);
    STASH_TRY(stash_zip_check_member(&m->zip, file, err));
    STASH_TRY(stash_check_limit(STASH_LIMIT_HEADER, m->zip.size, file->path, err));
    STASH_TRY(stash_file_read(file, m->zip.header_offset, sizeof local, local, err));
    STASH_TRY(chunk_of(a->part, m, local, &chunk, err));
    STASH_TRY(stash_file_load(file, chunk.offset, chunk.stored_size, &a->pickle, err));
    if (chunk.codec == STASH_CODEC_DEFLATE)
        STASH_TRY(inflate_all(&a->pickle, chunk.size, file->path, err));
    if (!chunk.checked || stash_crc32(0, a->pickle.data, a->pickle.size) == chunk.crc32)
        return STASH_OK;
    return stash_fail(err, STASH_CORRUPT, "%s: \"%.*s\" is damaged: its checksum does not hold",
                      file->path, STASH_SHOW(m->zip.name));
}

static bool make_leaf(void *context, const stash_pickled_array *array, const stash_error *refusal,
                      stash_value *value)
{
    archive *a = context;
    stash_arena *arena = &a->part->arena;
    tensor *t = stash_arena_alloc(arena, 1, sizeof *t);
    if (!t)
        return false;
    *value = (stash_value){STASH_KIND_LEAF, .leaf = &t->leaf};
    stash_error why;
    if (array && array->storage.data) {
        t->view = *array;
        t->storage = find_member(a, "/data/", array->storage);
        refusal = t->storage && t->storage->zip.size == array->storage_size ? NULL : &why;
        if (refusal)
            stash_error_set(&why, STASH_CORRUPT,
                            "%s: its storage \"%.*s\" is missing, or is not of %" PRIu64 " bytes",
                            a->part->file->path, STASH_SHOW(array->storage), array->storage_size);
    }
    if (!array || refusal) {
        t->storage = NULL;
        return !a->name.failed &&
               (t->leaf.refusal = stash_arena_copy(arena, refusal, sizeof *refusal));
    }
    t->stored = stash_stored_pickled(array, a->part->file, 0);
    t->leaf.found = &t->stored;
    return true;
}

static bool holds_tensor(const stash_value *value)
{
    for (size_t i = 0; i < stash_value_slots(value); i++)
        if (holds_tensor(&value->children[i]))
            return true;
    return value->kind == STASH_KIND_LEAF && ((const tensor *)value->leaf)->view.storage.data;
}

static bool append_numpy_key(stash_buffer *name, const stash_stored *scalar)
{
    int64_t number;
    if (!scalar || scalar->rank > 0 || !scalar->detail || scalar->type->swap_width)
        return false;
    stash_dtype dtype = scalar->type->dtype;
    if (stash_is_integer(dtype) &&
        stash_cast(&number, STASH_INT64, scalar->detail, dtype, 1, NULL) == STASH_OK)
        stash_buffer_print(name, stash_is_signed(dtype) ? "%" PRId64 : "%" PRIu64, number);
    for (size_t at = 0; dtype == STASH_UNICODE && at < scalar->type->size; at += 4) {
        char bytes[4];
        uint32_t code_point = (uint32_t)stash_load_le((const uint8_t *)scalar->detail + at, 4);
        stash_buffer_append(name, bytes, code_point ? stash_utf8_encode(bytes, code_point) : 0);
    }
    return stash_is_integer(dtype) || dtype == STASH_UNICODE;
}

/* Text as it is, a tuple's members with commas, and the rest as JSON has them. */
static bool append_key(stash_buffer *name, const stash_value *key)
{
    if (key->kind == STASH_KIND_LEAF)
        return append_numpy_key(name, key->leaf->found);
    if (key->kind == STASH_KIND_TEXT)
        stash_buffer_append(name, key->text, key->count);
    else if (key->kind < STASH_KIND_TEXT)
        stash_json_write(name, key);
    for (size_t i = 0; key->kind == STASH_KIND_TUPLE && i < key->count; i++)
        if (!stash_buffer_append(name, ",", i > 0) || !append_key(name, &key->children[i]))
            return false;
    return key->kind <= STASH_KIND_TEXT || key->kind == STASH_KIND_TUPLE;
}

/* `name` holds the value's key, with a slash before it. */
static stash_status add_items(archive *a, const stash_value *value, stash_error *err)
{
    stash_buffer *name = &a->name;
    size_t size = name->size;
    bool is_root = size == 0;
    bool is_flattened = value->kind != STASH_KIND_LEAF &&
                        (holds_tensor(value) || (is_root && value->kind == STASH_KIND_DICT));
    if (!is_flattened) {
        if (name->failed || !stash_buffer_append(&a->items, value, sizeof *value))
            return stash_fail_memory(err);
        a->key_bytes += size;
        STASH_TRY(stash_check_limit(STASH_LIMIT_EXPANSION, a->key_bytes, a->part->file->path, err));
        a->part->count += is_root;
        return is_root ? STASH_OK
                       : stash_part_add_key(
                             a->part, (stash_text){(const char *)name->data + 1, size - 1}, err);
    }
    for (size_t i = 0; i < value->count; i++) {
        const stash_value *key = stash_value_key_at(value, i);
        name->size = size;
        stash_buffer_append(name, "/", 1);
        if (!key)
            stash_buffer_print(name, "%zu", i);
        else if (!append_key(name, key))
            return stash_fail(err, STASH_UNSUPPORTED,
                              "%s: a dict of its tensors has a key that is no text or number",
                              a->part->file->path);
        STASH_TRY(add_items(a, stash_value_at(value, i), err));
    }
    return STASH_OK;
}

static stash_status check_kind(archive *a, stash_error *err)
{
    const char *path = a->part->file->path;
    if (find_member(a, "/constants.pkl", (stash_text){0}))
        return stash_fail(
            err, STASH_UNSUPPORTED,
            "%s: this is a TorchScript program; with torch, load it and save its state_dict()",
            path);
    member *order = find_member(a, "/byteorder", (stash_text){0});
    if (order && order->zip.size != strlen("little"))
        return stash_fail(err, STASH_UNSUPPORTED, "%s: it was saved on a big-endian machine", path);
    return STASH_OK;
}

static stash_status torch_open(stash_part *part, const stash_probe *probe, stash_error *err)
{
    static stash_value customary[] = {{STASH_KIND_TEXT, .count = 6, .text = "format"},
                                      {STASH_KIND_TEXT, .count = 2, .text = "pt"}};
    if (is_legacy(probe))
        return stash_fail(err, STASH_UNSUPPORTED,
                          "%s: this is torch's format from before version 1.6; with torch, load it "
                          "and save it again",
                          probe->path);
    archive *a = part->state = stash_arena_alloc(&part->arena, 1, sizeof *a);
    if (!a)
        return stash_fail_memory(err);
    a->part = part;
    part->metadata = (stash_value){STASH_KIND_DICT, .count = 1, .children = customary};
    STASH_TRY(list_members(a, err));
    STASH_TRY(check_kind(a, err));
    STASH_TRY(load_member(a, find_member(a, PICKLE_NAME, (stash_text){0}), err));
    stash_unpickling u = {a->pickle.data,
                          a->pickle.size,
                          probe->path,
                          .arena = &part->arena,
                          .make_leaf = make_leaf,
                          .context = a,
                          .has_outer_storages = true};
    stash_value root;
    STASH_TRY(stash_unpickle(&u, &root, err));
    if (root.kind == STASH_KIND_LEAF && root.leaf->refusal)
        return stash_fail(err, root.leaf->refusal->status, "%s", root.leaf->refusal->message);
    a->name.size = 0;
    return add_items(a, &root, err);
}

static stash_status torch_locate(const stash_part *part, stash_locator *locator, stash_error *err)
{
    const stash_value *value =
        (const stash_value *)((const archive *)part->state)->items.data + locator->index;
    const tensor *t = value->kind == STASH_KIND_LEAF ? (const tensor *)value->leaf : NULL;
    if (!t || !t->storage) {
        locator->answer = STASH_RECORD;
        locator->record = *value;
        return STASH_OK;
    }
    if (!locator->fetched) {
        STASH_TRY(stash_zip_check_member(&t->storage->zip, part->file, err));
        return stash_locator_fetch(locator, t->storage->zip.header_offset, STASH_ZIP_LOCAL_SIZE);
    }
    stash_stored *found = &locator->found;
    *found = t->stored;
    found->start = t->view.start;
    STASH_TRY(chunk_of(part, t->storage, locator->fetched, &found->chunk, err));
    if (found->strides && found->chunk.codec == STASH_CODEC_DEFLATE)
        return stash_fail(err, STASH_UNSUPPORTED,
                          "%s: this tensor is a strided view, and the archive has been compressed "
                          "since torch wrote it",
                          part->file->path);
    if (found->strides)
        found->chunk.codec = STASH_CODEC_FOREIGN;
    return STASH_OK;
}

/* For a view that is not in C order. */
static stash_status read_strided(const stash_stored *stored, uint64_t row, uint64_t rows, void *out,
                                 size_t size, stash_error *err)
{
    uint64_t shape[STASH_MAX_RANK];
    memcpy(shape, stored->shape, (size_t)stored->rank * sizeof *shape);
    shape[0] = rows;
    uint64_t offset = stored->chunk.offset + stored->start + row * stored->strides[0];
    uint64_t reach = stored->type->size;
    for (int axis = 0; axis < stored->rank; axis++)
        reach += (shape[axis] - 1) * stored->strides[axis];
    const stash_mapping *mapping = stash_file_map(stored->chunk.file, STASH_ACCESS_ANY);
    stash_buffer loaded = {0};
    stash_status status =
        mapping ? STASH_OK : stash_file_load(stored->chunk.file, offset, reach, &loaded, err);
    if (status == STASH_OK)
        stash_copy_strided(out, mapping ? mapping->data + offset : loaded.data, shape,
                           stored->strides, stored->rank, stored->type->size);
    stash_buffer_free(&loaded);
    return status;
}

static void torch_close(stash_part *part)
{
    archive *a = part->state;
    if (!a)
        return;
    stash_buffer_free(&a->directory.entries);
    stash_keys_free(&a->names);
    stash_buffer_free(&a->name);
    stash_buffer_free(&a->pickle);
    stash_buffer_free(&a->items);
}

const stash_format stash_format_torch = {.name = "torch",
                                         .suffixes = {".pt", ".pth", ".ckpt"},
                                         .only_by_name = true,
                                         .has_extras = true,
                                         .bid = torch_bid,
                                         .open = torch_open,
                                         .locate = torch_locate,
                                         .read_rows = read_strided,
                                         .close = torch_close};
