/* A tar of arrays, as Shar and WebDataset make: its npy and llc members, keyed by their names less
 * the suffix. */
#include "formats/format.h"

#include "containers/tar.h"

typedef struct member {
    stash_block bytes;
    bool is_lilcom;
} member;

typedef struct listing {
    stash_part *part;
    stash_worker *worker;
    bool has_others;
} listing;

static int tar_bid(const stash_format *format, const stash_probe *probe)
{
    return stash_tar_has_magic(probe->head, probe->head_size) ? STASH_BID_MAGIC : 0;
}

static stash_text tar_alias(stash_text name)
{
    bool is_array = stash_text_ends(name, ".llc") || stash_text_ends(name, ".npy");
    return (stash_text){name.data, name.size - (is_array ? strlen(".npy") : 0)};
}

static stash_status add_member(void *context, const stash_tar_member *found, stash_error *err)
{
    listing *l = context;
    stash_text key = tar_alias(found->name);
    if (l->worker)
        STASH_TRY(stash_worker_poll(l->worker, err));
    if (key.size == found->name.size) {
        l->has_others |= found->size > 0;
        return STASH_OK;
    }
    member made = {{found->offset, found->size}, stash_text_ends(found->name, ".llc")};
    STASH_TRY(stash_part_add_key(l->part, key, err));
    return stash_buffer_append(l->part->state, &made, sizeof made) ? STASH_OK
                                                                   : stash_fail_memory(err);
}

static stash_status tar_open(stash_part *part, const stash_probe *probe, stash_error *err)
{
    part->state = stash_arena_alloc(&part->arena, 1, sizeof(stash_buffer));
    if (!part->state)
        return stash_fail_memory(err);
    listing l = {part, probe->worker};
    stash_error why;
    if (stash_tar_each(part->file, add_member, &l, &why) != STASH_OK)
        return stash_part_end_listing(part, probe, false, &why, err);
    if (part->count == 0 && l.has_others && !probe->hints->format)
        return stash_fail(err, STASH_UNSUPPORTED, "%s: this tar holds no npy or llc file",
                          probe->path);
    return STASH_OK;
}

static stash_status tar_locate(const stash_part *part, stash_locator *locator, stash_error *err)
{
    const member *m = (const member *)((const stash_buffer *)part->state)->data + locator->index;
    return m->is_lilcom ? stash_locate_lilcom_blob(part, locator, m->bytes, err)
                        : stash_locate_npy(part, locator, m->bytes.offset, m->bytes.size, err);
}

static void tar_close(stash_part *part)
{
    if (part->state)
        stash_buffer_free(part->state);
}

const stash_format stash_format_tar = {.name = "tar",
                                       .suffixes = {".tar"},
                                       .only_by_name = true,
                                       .alias = tar_alias,
                                       .bid = tar_bid,
                                       .open = tar_open,
                                       .locate = tar_locate,
                                       .close = tar_close};
