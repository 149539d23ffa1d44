#include "containers/hdf5_library.h"

#include "codecs/descr.h"
#include "codecs/literal.h"
#include "io/spool.h"

#include <stdio.h>

bool stash_hdf5_has_magic(const uint8_t *head, size_t size)
{
    /* A user block of 512 bytes, or twice or four times that, may come first. */
    for (size_t at = 0; at + 8 <= size; at = stash_max(512, 2 * at))
        if (memcmp(head + at, "\x89HDF\r\n\x1A\n", 8) == 0)
            return true;
    return false;
}

/* An element is a uint32 length, the uint64 address of a heap, and a uint32 index. The heap is
 * "GCOL", four bytes and its size, then objects: a uint16 index, six bytes, a uint64 size, and
 * padded data. */
stash_status stash_hdf5_find_run(stash_file *file, uint64_t base, uint64_t element_offset,
                                 uint64_t *offset, uint64_t *size, stash_error *err)
{
    uint8_t bytes[16];
    STASH_TRY(stash_file_read(file, element_offset, sizeof bytes, bytes, err));
    *size = stash_load_le(bytes, 4);
    uint64_t heap = base + stash_load_le(bytes + 4, 8);
    uint64_t index = stash_load_le(bytes + 12, 4);
    uint64_t heap_size = 0;
    if (stash_fits(heap, sizeof bytes, file->size)) {
        STASH_TRY(stash_file_read(file, heap, sizeof bytes, bytes, err));
        if (memcmp(bytes, "GCOL\1", 5) == 0)
            heap_size = stash_min(stash_load_le(bytes + 8, 8), file->size - heap);
    }
    for (uint64_t at = sizeof bytes; at + sizeof bytes <= heap_size;) {
        STASH_TRY(stash_file_read(file, heap + at, sizeof bytes, bytes, err));
        uint64_t length = stash_load_le(bytes + 8, 8);
        at += sizeof bytes;
        *offset = heap + at;
        if (length > heap_size - at || stash_load_le(bytes, 2) == 0)
            break;
        if (stash_load_le(bytes, 2) == index && length == *size)
            return STASH_OK;
        at += stash_divide_up(length, 8) * 8;
    }
    return stash_fail(err, STASH_CORRUPT, "%s: the HDF5 heap at byte %" PRIu64 " is damaged",
                      file->path, heap);
}

stash_status stash_hdf5_read_count(stash_file *file, const char *name, uint64_t *count,
                                   stash_error *err)
{
    stash_arena arena = {0};
    stash_hdf5_dataset dataset;
    *count = 0;
    stash_status status = stash_hdf5_describe(file, name, &arena, &dataset, err);
    if (status == STASH_OK && dataset.type && dataset.rank == 0 &&
        stash_is_integer(dataset.type->dtype) && !dataset.type->swap_width)
        status = stash_hdf5_read_rows(file, name, 0, 1, count, dataset.type->size, err);
    stash_arena_free(&arena);
    if (status == STASH_OK && (*count == 0 || *count > INT32_MAX))
        return stash_fail(err, STASH_CORRUPT, "%s: \"%s\" is not a positive integer", file->path,
                          name);
    return status;
}

#ifdef STASH_HAVE_HDF5

/* The library's open files, most recently used first. */
static struct open_file {
    uint64_t stamp; /* the file's serial number, then the low half of its stamp */
    uint64_t identity;
    uint64_t base;
    bool has_wide_addresses;
    hid_t id;
} open_files[8];
static size_t open_count;

static void close_at(size_t index)
{
    H5Fclose(open_files[index].id);
    open_count--;
    memmove(open_files + index, open_files + index + 1, (open_count - index) * sizeof *open_files);
}

void stash_hdf5_close_readers(void)
{
    while (open_count > 0)
        close_at(0);
}

void stash_hdf5_forget(const stash_file *file)
{
    stash_hdf5_turn turn = stash_hdf5_begin(file->path, NULL);
    for (size_t i = open_count; i-- > 0;)
        if (open_files[i].stamp >> 32 == (file->serial & UINT32_MAX))
            close_at(i);
    stash_hdf5_end(&turn, STASH_OK);
}

/* By its path, unless there is a file to read it through. */
static stash_status open_in_library(stash_hdf5_turn *turn, stash_file *through,
                                    struct open_file *opened)
{
    hid_t access = stash_hdf5_access(turn);
    opened->id = through ? stash_hdf5_open_driven(access, through)
                         : H5Fopen(turn->path, H5F_ACC_RDONLY, access);
    if (opened->id < 0)
        return stash_hdf5_fail(turn, STASH_CORRUPT, "open it");
    hid_t creation = H5Fget_create_plist(opened->id);
    hsize_t base = 0;
    size_t address_size = 0;
    size_t length_size = 0;
    H5Pget_userblock(creation, &base);
    H5Pget_sizes(creation, &address_size, &length_size);
    H5Pclose(creation);
    opened->base = base;
    opened->has_wide_addresses = address_size == 8 && length_size == 8;
    return STASH_OK;
}

static bool bring_to_front(uint64_t stamp)
{
    for (size_t i = 0; i < open_count; i++) {
        struct open_file found = open_files[i];
        if (found.stamp == stamp) {
            memmove(open_files + 1, open_files, i * sizeof *open_files);
            open_files[0] = found;
            return true;
        }
    }
    return false;
}

/* The caller's own functions must not run in a turn, so a file that they serve is copied first. */
static stash_status prepare(stash_file *file, stash_file **through, stash_error *err)
{
    *through = file->io.backend == stash_backend_local() ? NULL : file;
    if (*through)
        return stash_io_calls_back(file->io) ? stash_file_local_copy(file, through, err) : STASH_OK;
    stash_file_info now;
    int failure = file->io.backend->stat(file->io.context, file->path, &now);
    if (failure != 0)
        return stash_fail_os(err, failure, file->path, "open");
    if (now.identity != file->identity)
        return stash_fail(err, STASH_CORRUPT,
                          "%s: the file was replaced after it was opened; refresh or open it again",
                          file->path);
    return STASH_OK;
}

/* Begins a turn, also on failure, with the file as open_files[0]. */
static stash_status begin_with(stash_file *file, stash_hdf5_turn *turn, stash_error *err)
{
    struct open_file opened = {.stamp =
                                   file->serial << 32 | (atomic_load(&file->stamp) & UINT32_MAX)};
    /* This renews credentials, which cannot be done in a turn. */
    stash_status status = stash_file_is_remote(file) ? stash_file_catch_up(file, err) : STASH_OK;
    *turn = stash_hdf5_begin(file->path, err);
    if (status != STASH_OK || bring_to_front(opened.stamp))
        return status;
    stash_hdf5_end(turn, STASH_OK);
    stash_file *through;
    status = prepare(file, &through, err);
    *turn = stash_hdf5_begin(file->path, err);
    if (status == STASH_OK && !bring_to_front(opened.stamp)) {
        /* Two opens of one file share what the library has cached of it, which may be out of date.
         */
        for (size_t i = open_count; i-- > 0;)
            if (open_files[i].identity == file->identity || i + 1 == STASH_COUNT_OF(open_files))
                close_at(i);
        opened.identity = file->identity;
        status = open_in_library(turn, through, &opened);
        if (status == STASH_OK) {
            open_files[open_count++] = opened;
            bring_to_front(opened.stamp);
        }
    }
    return status;
}

static herr_t note_link(hid_t group, const char *name, const H5L_info_t *link, void *names)
{
    /* A link to another file is not followed: a data file must not choose what else is read. */
    hid_t object = link->type == H5L_TYPE_HARD ? H5Oopen(group, name, H5P_DEFAULT) : -1;
    /* One that does not open is listed, so that reading it says why. */
    if (object >= 0 ? H5Iget_type(object) == H5I_DATASET : link->type == H5L_TYPE_HARD)
        stash_buffer_append(names, name, strlen(name) + 1);
    if (object >= 0)
        H5Oclose(object);
    return 0;
}

stash_status stash_hdf5_list(stash_file *file, stash_hdf5_visitor visit, void *context,
                             stash_error *err)
{
    stash_hdf5_turn turn;
    stash_buffer names = {0};
    stash_status status = begin_with(file, &turn, err);
    if (status == STASH_OK &&
        H5Lvisit(open_files[0].id, H5_INDEX_NAME, H5_ITER_INC, note_link, &names) < 0)
        status = stash_hdf5_fail(&turn, STASH_CORRUPT, "list it");
    status = stash_hdf5_end(&turn, status);
    if (names.failed)
        status = stash_fail_memory(err);
    for (size_t at = 0; status == STASH_OK && at < names.size;
         at += strlen((char *)names.data + at) + 1)
        status = visit(context, (const char *)names.data + at, err);
    stash_buffer_free(&names);
    return status;
}

static bool describe_type(hid_t type, stash_buffer *descr, unsigned depth);

static bool describe_member(hid_t record, unsigned index, stash_buffer *descr, size_t *end,
                            unsigned depth)
{
    size_t offset = H5Tget_member_offset(record, index);
    if (offset > *end)
        stash_buffer_print(descr, "('', '|V%zu'), ", offset - *end);
    char *name = H5Tget_member_name(record, index);
    hid_t member = H5Tget_member_type(record, index);
    bool is_array = H5Tget_class(member) == H5T_ARRAY;
    hid_t element = is_array ? H5Tget_super(member) : H5Tcopy(member);
    hsize_t shape[H5S_MAX_RANK];
    int rank = is_array ? H5Tget_array_dims2(member, shape) : 0;
    stash_buffer_print(descr, "(");
    stash_literal_quote(descr, stash_text_of(name ? name : ""));
    stash_buffer_print(descr, ", ");
    bool is_known = offset >= *end && describe_type(element, descr, depth + 1);
    stash_buffer_print(descr, ", (");
    for (int i = 0; i < rank; i++)
        stash_buffer_print(descr, "%" PRIu64 ",", (uint64_t)shape[i]);
    stash_buffer_print(descr, ")), ");
    *end = offset + H5Tget_size(member);
    H5free_memory(name);
    H5Tclose(element);
    H5Tclose(member);
    return is_known;
}

static bool is_ieee(hid_t type, size_t size)
{
    size_t sign, exponent_at, exponent_bits, mantissa_at, mantissa_bits;
    H5Tget_fields(type, &sign, &exponent_at, &exponent_bits, &mantissa_at, &mantissa_bits);
    size_t usual = size == 2 ? 10 : size == 4 ? 23 : 52;
    return size <= 8 && sign == 8 * size - 1 && mantissa_at == 0 && mantissa_bits == usual &&
           H5Tget_ebias(type) == (1U << (exponent_bits - 1)) - 1;
}

static bool describe_record(hid_t type, stash_buffer *descr, unsigned depth)
{
    size_t size = H5Tget_size(type);
    size_t start = descr->size;
    size_t end = 0;
    bool is_known = depth < 16;
    stash_buffer_print(descr, "[");
    for (int i = 0; is_known && i < H5Tget_nmembers(type); i++)
        is_known = describe_member(type, (unsigned)i, descr, &end, depth);
    if (end < size)
        stash_buffer_print(descr, "('', '|V%zu')", size - end);
    stash_buffer_print(descr, "]");
    for (const char *order = "<>"; *order && !descr->failed; order++) {
        char complex[96];
        (void)snprintf(complex, sizeof complex, "[('r', '%cf%zu', ()), ('i', '%cf%zu', ()), ]",
                       *order, size / 2, *order, size / 2);
        if (size >= 8 && strcmp((const char *)descr->data + start, complex) == 0) {
            descr->size = start;
            stash_buffer_print(descr, "'%cc%zu'", *order, size);
        }
    }
    return is_known;
}

/* As a NumPy descr, by h5py's conventions. */
static bool describe_type(hid_t type, stash_buffer *descr, unsigned depth)
{
    size_t size = H5Tget_size(type);
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_COMPOUND)
        return describe_record(type, descr, depth);
    if (kind == H5T_ENUM) {
        bool is_bool =
            size == 1 && H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, "TRUE") >= 0;
        hid_t base = H5Tget_super(type);
        bool is_known =
            is_bool ? stash_buffer_print(descr, "'|b1'") : describe_type(base, descr, depth);
        H5Tclose(base);
        return is_known;
    }
    if (kind == H5T_OPAQUE || (kind == H5T_STRING && H5Tis_variable_str(type) == 0))
        return stash_buffer_print(descr, "'|%c%zu'", kind == H5T_OPAQUE ? 'V' : 'S', size);
    if ((kind != H5T_INTEGER && !(kind == H5T_FLOAT && is_ieee(type, size))) ||
        H5Tget_precision(type) != 8 * size)
        return false;
    return stash_buffer_print(descr, "'%c%c%zu'", H5Tget_order(type) == H5T_ORDER_BE ? '>' : '<',
                              kind == H5T_FLOAT                   ? 'f'
                              : H5Tget_sign(type) == H5T_SGN_NONE ? 'u'
                                                                  : 'i',
                              size);
}

static stash_status read_type(stash_hdf5_turn *turn, hid_t type, stash_arena *arena,
                              stash_hdf5_dataset *dataset)
{
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_VLEN && open_files[0].has_wide_addresses &&
        H5Tequal(stash_hdf5_own(turn, H5Tget_super(type)), H5T_STD_U8LE) > 0) {
        dataset->kind = STASH_HDF5_BYTE_RUNS;
        return STASH_OK;
    }
    if (kind == H5T_STRING && H5Tis_variable_str(type) > 0 && dataset->rank <= 1) {
        dataset->kind = STASH_HDF5_TEXTS;
        return STASH_OK;
    }
    dataset->kind = kind == H5T_OPAQUE ? STASH_HDF5_OPAQUE : STASH_HDF5_ARRAY;
    stash_buffer descr = {0};
    stash_value parsed;
    bool is_known = describe_type(type, &descr, 0);
    stash_status status =
        descr.failed ? stash_fail_memory(turn->err)
        : is_known
            ? stash_literal_parse((stash_text){(const char *)descr.data, descr.size}, false, arena,
                                  &parsed, turn->path, turn->err)
            : stash_fail(turn->err, STASH_UNSUPPORTED,
                         "%s: the dataset's elements vary in length, or are of a type that no "
                         "array has",
                         turn->path);
    stash_buffer_free(&descr);
    STASH_TRY(status);
    return stash_type_from_descr(&parsed, arena, &dataset->type, turn->path, turn->err);
}

static herr_t refuse_link(const char *parent_file, const char *parent_group, const char *file,
                          const char *object, unsigned *flags, hid_t access, void *context)
{
    return -1;
}

static stash_status open_dataset(stash_hdf5_turn *turn, const char *name, hid_t *id)
{
    static hid_t access;
    if (access <= 0) {
        access = H5Pcreate(H5P_DATASET_ACCESS);
        H5Pset_elink_cb(access, refuse_link, NULL);
    }
    *id = stash_hdf5_own(turn, H5Dopen2(open_files[0].id, name, access));
    if (*id >= 0)
        return STASH_OK;
    stash_hdf5_fail(turn, STASH_CORRUPT, "open the dataset");
    if (H5Lexists(open_files[0].id, name, access) > 0) {
        stash_error_append(turn->err, "; it is damaged, or needs a later libhdf5 than " H5_VERSION);
        return STASH_CORRUPT;
    }
    return stash_fail(turn->err, STASH_NO_KEY, "%s: no dataset \"%s\"", turn->path, name);
}

static stash_status describe(stash_hdf5_turn *turn, const char *name, stash_arena *arena,
                             stash_hdf5_dataset *dataset)
{
    hid_t id;
    STASH_TRY(open_dataset(turn, name, &id));
    hid_t space = stash_hdf5_own(turn, H5Dget_space(id));
    hsize_t shape[H5S_MAX_RANK];
    dataset->rank = H5Sget_simple_extent_dims(space, shape, NULL);
    if (dataset->rank < 0)
        return stash_hdf5_fail(turn, STASH_CORRUPT, "tell the dataset's shape");
    for (int i = 0; i < dataset->rank; i++)
        dataset->shape[i] = shape[i];
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        dataset->rank = 1;
    dataset->base = open_files[0].base;
    dataset->stored_size = H5Dget_storage_size(id);
    /* With a user block, 1.10 gives an offset for data never written, so the size is asked too. */
    dataset->offset = H5Dget_offset(id);
    dataset->is_plain = dataset->offset != HADDR_UNDEF && dataset->stored_size > 0 &&
                        dataset->offset >= dataset->base;
    if (!dataset->is_plain) {
        hid_t creation = stash_hdf5_own(turn, H5Dget_create_plist(id));
        if (H5Pget_layout(creation) == H5D_CHUNKED &&
            H5Pget_chunk(creation, H5S_MAX_RANK, shape) > 0)
            dataset->chunk_rows = shape[0];
        if (H5Pget_external_count(creation) != 0 || H5Pget_layout(creation) == H5D_VIRTUAL)
            return stash_fail(turn->err, STASH_UNSUPPORTED,
                              "%s: the dataset's values lie in other files", turn->path);
    }
    return read_type(turn, stash_hdf5_own(turn, H5Dget_type(id)), arena, dataset);
}

stash_status stash_hdf5_describe(stash_file *file, const char *name, stash_arena *arena,
                                 stash_hdf5_dataset *dataset, stash_error *err)
{
    *dataset = (stash_hdf5_dataset){0};
    stash_hdf5_turn turn;
    stash_status status = begin_with(file, &turn, err);
    return stash_hdf5_end(&turn,
                          status == STASH_OK ? describe(&turn, name, arena, dataset) : status);
}

static stash_status read_rows(stash_hdf5_turn *turn, const char *name, uint64_t row, uint64_t rows,
                              void *out, size_t size)
{
    hid_t id;
    STASH_TRY(open_dataset(turn, name, &id));
    hid_t type = stash_hdf5_own(turn, H5Dget_type(id));
    hid_t space = stash_hdf5_own(turn, H5Dget_space(id));
    hsize_t start[H5S_MAX_RANK] = {row};
    hsize_t count[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(space, count, NULL);
    count[0] = rows;
    hid_t memory = stash_hdf5_own(turn, H5Screate_simple(rank, count, NULL));
    /* Parts never written are not always filled in. */
    memset(out, 0, size);
    if ((size_t)H5Sget_simple_extent_npoints(memory) * H5Tget_size(type) != size ||
        (rank > 0 && H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL) < 0) ||
        H5Dread(id, type, memory, space, H5P_DEFAULT, out) < 0)
        return stash_hdf5_fail(turn, STASH_CORRUPT,
                               "read the dataset, which is damaged or needs a filter "
                               "that is not installed");
    return STASH_OK;
}

stash_status stash_hdf5_read_rows(stash_file *file, const char *name, uint64_t row, uint64_t rows,
                                  void *out, size_t size, stash_error *err)
{
    stash_hdf5_turn turn;
    stash_status status = begin_with(file, &turn, err);
    return stash_hdf5_end(&turn, status == STASH_OK ? read_rows(&turn, name, row, rows, out, size)
                                                    : status);
}

static stash_status read_texts(stash_hdf5_turn *turn, const char *name, stash_arena *arena,
                               stash_value *texts, size_t count)
{
    hid_t id;
    STASH_TRY(open_dataset(turn, name, &id));
    hid_t type = stash_hdf5_own(turn, H5Dget_type(id));
    char **found = (char **)stash_arena_alloc(arena, count, sizeof(char *));
    bool is_made = found != NULL;
    if (found && count > 0 &&
        ((size_t)H5Sget_simple_extent_npoints(stash_hdf5_own(turn, H5Dget_space(id))) != count ||
         H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, (void *)found) < 0))
        return stash_hdf5_fail(turn, STASH_CORRUPT, "read the dataset");
    for (size_t i = 0; found && i < count; i++) {
        is_made &= stash_value_set_text(&texts[i], arena, stash_text_of(found[i] ? found[i] : ""));
        H5free_memory(found[i]);
    }
    return is_made ? STASH_OK : stash_fail_memory(turn->err);
}

stash_status stash_hdf5_read_texts(stash_file *file, const char *name, stash_arena *arena,
                                   stash_value *texts, size_t count, stash_error *err)
{
    stash_hdf5_turn turn;
    stash_status status = begin_with(file, &turn, err);
    return stash_hdf5_end(&turn, status == STASH_OK ? read_texts(&turn, name, arena, texts, count)
                                                    : status);
}

#else

stash_status stash_hdf5_read_texts(stash_file *file, const char *name, stash_arena *arena,
                                   stash_value *texts, size_t count, stash_error *err)
{
    return STASH_HDF5_MISSING(file->path);
}

void stash_hdf5_forget(const stash_file *file)
{
}

stash_status stash_hdf5_list(stash_file *file, stash_hdf5_visitor visit, void *context,
                             stash_error *err)
{
    return STASH_HDF5_MISSING(file->path);
}

stash_status stash_hdf5_describe(stash_file *file, const char *name, stash_arena *arena,
                                 stash_hdf5_dataset *dataset, stash_error *err)
{
    return STASH_HDF5_MISSING(file->path);
}

stash_status stash_hdf5_read_rows(stash_file *file, const char *name, uint64_t row, uint64_t rows,
                                  void *out, size_t size, stash_error *err)
{
    return STASH_HDF5_MISSING(file->path);
}

#endif
