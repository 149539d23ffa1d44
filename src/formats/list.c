#include "formats/format.h"

/* On equal bids the earlier wins. */
static const stash_format *const formats[] = {
    &stash_format_npy,         &stash_format_npz,
    &stash_format_safetensors, &stash_format_safetensors_index,
    &stash_format_fvecs,       &stash_format_ivecs,
    &stash_format_bvecs,       &stash_format_fbin,
    &stash_format_ibin,        &stash_format_u8bin,
    &stash_format_i8bin,       &stash_format_f16bin,
    &stash_format_bin,         &stash_format_offline_ivf,
    &stash_format_raw,         &stash_format_llc,
    &stash_format_lca,         &stash_format_ark,
    &stash_format_scp,         &stash_format_hdf5,
    &stash_format_lhotse,      &stash_format_tar,
    &stash_format_stash,       &stash_format_indexed,
    &stash_format_pickle,      &stash_format_torch,
    &stash_format_replay,
};

static bool has_suffix(const stash_format *format, const char *path)
{
    for (size_t i = 0; i < STASH_COUNT_OF(format->suffixes) && format->suffixes[i]; i++)
        if (stash_text_ends_nocase(stash_text_of(path), format->suffixes[i]))
            return true;
    return false;
}

static bool is_called(const stash_format *format, const char *name)
{
    for (size_t i = 0; i < STASH_COUNT_OF(format->suffixes) && format->suffixes[i]; i++)
        if (strcmp(format->suffixes[i] + (name[0] != '.'), name) == 0)
            return true;
    return strcmp(format->name, name) == 0;
}

stash_status stash_format_named(const char *name, const stash_format **format, stash_error *err)
{
    for (size_t i = 0; i < STASH_COUNT_OF(formats); i++) {
        *format = formats[i];
        if (is_called(*format, name))
            return STASH_OK;
    }
    *format = NULL;
    stash_error_set(err, STASH_INVALID, "there is no format \"%s\"; there are", name);
    for (size_t i = 0; i < STASH_COUNT_OF(formats); i++)
        stash_error_append(err, "%s %s", i > 0 ? "," : "", formats[i]->name);
    return STASH_INVALID;
}

const stash_format *stash_format_of_path(const char *path)
{
    for (size_t i = 0; i < STASH_COUNT_OF(formats); i++)
        if (has_suffix(formats[i], path))
            return formats[i];
    return NULL;
}

const stash_format *stash_format_leading(const char *path)
{
    const stash_format *format = stash_format_of_path(path);
    return format && format->leads_folder && format->leads_folder(path) ? format : NULL;
}

const stash_format *stash_format_detect(const stash_probe *probe)
{
    const stash_hints *hints = probe->hints;
    if (hints->format == &stash_format_safetensors &&
        has_suffix(&stash_format_safetensors_index, probe->path))
        return &stash_format_safetensors_index;
    if (hints->format && !hints->content_overrides)
        return hints->format;
    const stash_format *best = hints->format;
    int best_bid = best ? STASH_BID_MAGIC - 1 : 0;
    for (size_t i = 0; i < STASH_COUNT_OF(formats); i++) {
        const stash_format *format = formats[i];
        int bid = (format->bid ? format->bid(format, probe) : 0) + has_suffix(format, probe->path);
        if (bid > best_bid) {
            best = format;
            best_bid = bid;
        }
    }
    /* With a type given, any bytes are rows. That must not hide damage in a file named as another
     * format, so only a file with no other claim on it is raw. */
    bool is_unclaimed =
        !best || ((best == &stash_format_bin || best == &stash_format_indexed) && best_bid == 1);
    return is_unclaimed && hints->type ? &stash_format_raw : best;
}
