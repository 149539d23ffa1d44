#include "containers/tar.h"

#include "base/limits.h"

enum { BLOCK = 512, SIZE_AT = 124, SUM_AT = 148, TYPE_AT = 156, MAGIC_AT = 257, PREFIX_AT = 345 };

bool stash_tar_has_magic(const uint8_t *head, size_t size)
{
    return size >= BLOCK && memcmp(head + MAGIC_AT, "ustar", 5) == 0;
}

static stash_text field(const uint8_t *at, size_t size)
{
    const uint8_t *end = memchr(at, 0, size);
    return (stash_text){(const char *)at, end ? (size_t)(end - at) : size};
}

static bool read_number(const uint8_t *at, size_t size, uint64_t *value)
{
    if (at[0] == 0x80) {
        *value = __builtin_bswap64(stash_load_le(at + size - 8, 8));
        return true;
    }
    stash_text digits = stash_text_skip_space(field(at, size));
    while (stash_text_ends(digits, " "))
        digits.size--;
    return stash_text_to_u64(digits, 8, value);
}

typedef struct walker {
    stash_file *file;
    stash_buffer header;
    stash_buffer extension;
    /* For the next member: */
    stash_buffer name;
    uint64_t size;
    bool has_size;
} walker;

/* Records are "LENGTH NAME=VALUE\n". */
static bool read_pax(walker *w)
{
    stash_text rest = {(const char *)w->extension.data, w->extension.size};
    while (rest.size > 0) {
        size_t digits = strspn(rest.data, "0123456789");
        uint64_t size;
        if (!stash_text_to_u64((stash_text){rest.data, digits}, 10, &size) || size > rest.size ||
            size < digits + 2)
            return false;
        stash_text record = {rest.data + digits + 1, size - digits - 2};
        if (stash_text_starts(record, "path=")) {
            w->name.size = 0;
            stash_buffer_append(&w->name, record.data + 5, record.size - 5);
        } else if (stash_text_starts(record, "size=")) {
            w->has_size =
                stash_text_to_u64((stash_text){record.data + 5, record.size - 5}, 10, &w->size);
        }
        rest = (stash_text){rest.data + size, rest.size - size};
    }
    return true;
}

static stash_status damaged(const walker *w, uint64_t offset, stash_error *err)
{
    return stash_fail(err, STASH_CORRUPT, "%s: the tar header at byte %" PRIu64 " is damaged",
                      w->file->path, offset);
}

static stash_status read_extension(walker *w, const stash_tar_member *member, stash_error *err)
{
    STASH_TRY(stash_check_limit(STASH_LIMIT_HEADER, member->size, w->file->path, err));
    STASH_TRY(stash_file_load(w->file, member->offset, member->size, &w->extension, err));
    if (w->header.data[TYPE_AT] == 'x')
        return read_pax(w) ? STASH_OK : damaged(w, member->offset, err);
    w->name.size = 0;
    stash_buffer_print(&w->name, "%s", (const char *)w->extension.data);
    return STASH_OK;
}

static stash_status read_member(walker *w, stash_tar_member *member, stash_tar_visitor visit,
                                void *context, stash_error *err)
{
    const uint8_t *header = w->header.data;
    uint8_t type = header[TYPE_AT];
    if (type == 'x' || type == 'L')
        return read_extension(w, member, err);
    if (w->has_size)
        member->size = w->size;
    if (w->name.size == 0) {
        stash_text prefix = field(header + PREFIX_AT, header[MAGIC_AT + 5] == 0 ? 155 : 0);
        stash_buffer_print(&w->name, "%.*s%s%.*s", STASH_SHOW(prefix), prefix.size > 0 ? "/" : "",
                           STASH_SHOW(field(header, 100)));
    }
    if (w->name.failed)
        return stash_fail_memory(err);
    member->name = (stash_text){(const char *)w->name.data, w->name.size};
    w->name.size = 0;
    w->has_size = false;
    if (!stash_fits(member->offset, member->size, w->file->size))
        return stash_fail(err, STASH_CORRUPT, "%s: cut short, within \"%.*s\" at byte %" PRIu64,
                          w->file->path, STASH_SHOW(member->name), member->offset);
    return type == '0' || type == 0 ? visit(context, member, err) : STASH_OK;
}

static stash_status walk(walker *w, stash_tar_visitor visit, void *context, stash_error *err)
{
    /* Only a block of zeros ends an archive, so one that was cut between members is noticed. */
    for (uint64_t offset = 0;;) {
        STASH_TRY(stash_file_load(w->file, offset, BLOCK, &w->header, err));
        const uint8_t *header = w->header.data;
        uint64_t sum = 0;
        uint64_t own_bytes = 0;
        for (size_t i = 0; i < BLOCK; i++) {
            sum += header[i];
            own_bytes += i >= SUM_AT && i < SUM_AT + 8 ? header[i] : 0;
        }
        if (sum == 0)
            return STASH_OK;
        uint64_t stated;
        stash_tar_member member = {.offset = offset + BLOCK};
        if (!read_number(header + SUM_AT, 8, &stated) || stated != sum - own_bytes + 8ULL * ' ' ||
            !read_number(header + SIZE_AT, 12, &member.size))
            return damaged(w, offset, err);
        STASH_TRY(read_member(w, &member, visit, context, err));
        offset = member.offset + stash_divide_up(member.size, BLOCK) * BLOCK;
    }
}

stash_status stash_tar_each(stash_file *file, stash_tar_visitor visit, void *context,
                            stash_error *err)
{
    walker w = {.file = file};
    stash_status status = walk(&w, visit, context, err);
    stash_buffer_free(&w.header);
    stash_buffer_free(&w.extension);
    stash_buffer_free(&w.name);
    return status;
}
