#include "io/paths.h"

#include "base/url.h"
#include "io/system.h"

#include <stdio.h>
#include <stdlib.h>

static const char *join(stash_arena *arena, const char *folder, const char *name, const char *end)
{
    bool needs_slash = folder[0] && !stash_text_ends(stash_text_of(folder), "/");
    size_t size = strlen(folder) + strlen(name) + strlen(end) + 2;
    char *joined = stash_arena_alloc(arena, size, 1);
    if (joined)
        (void)snprintf(joined, size, "%s%s%s%s", folder, needs_slash ? "/" : "", name, end);
    return joined;
}

const char *stash_path_join(stash_arena *arena, const char *folder, const char *path)
{
    /* To an object store, "a/./b" is another name than "a/b". */
    while (folder && stash_url_lead(folder) > 0 && stash_text_starts(stash_text_of(path), "./"))
        path += 1 + strspn(path + 1, "/");
    return join(arena, !folder || path[0] == '/' || stash_url_lead(path) > 0 ? "" : folder, path,
                "");
}

const char *stash_path_add_suffix(stash_arena *arena, const char *path, const char *suffix)
{
    return join(arena, "", path, suffix);
}

const char *stash_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

stash_text stash_path_folder(const char *path)
{
    return (stash_text){path, (size_t)(stash_path_name(path) - path)};
}

stash_text stash_path_stem(const char *path)
{
    const char *name = stash_path_name(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? (stash_text){path, (size_t)(dot - path)} : stash_text_of(path);
}

bool stash_path_escapes(stash_text path)
{
    return path.size == 0 || memchr(path.data, '\0', path.size) || path.data[0] == '/' ||
           stash_text_contains(path, "://") || stash_text_is(path, "..") ||
           stash_text_starts(path, "../") || stash_text_ends(path, "/..") ||
           stash_text_contains(path, "/../");
}

bool stash_path_is_glob(const char *path)
{
    return strpbrk(path, "*?[") && !stash_url_is_web(path);
}

static bool add(stash_paths *paths, const char *folder, const char *name, bool is_folder)
{
    const char *path = join(&paths->arena, folder, name, is_folder ? "/" : "");
    return path && stash_buffer_append(&paths->list, (const void *)&path, sizeof path);
}

typedef struct listing {
    stash_paths found;
    const char *folder;
    const char *pattern;
} listing;

static int note_name(void *context, const char *name, bool is_folder)
{
    listing *list = context;
    if (!stash_name_matches(list->pattern, name))
        return 0;
    return add(&list->found, list->folder, name, is_folder) ? 0 : ENOMEM;
}

/* The folders above the one being walked, to notice a link that leads back to one of them. */
typedef struct ancestor {
    uint64_t identity;
    const struct ancestor *parent;
} ancestor;

typedef struct walk {
    stash_paths *paths;
    stash_io io;
    bool opens_folders;
    stash_error *err;
} walk;

static stash_status match(const walk *w, const char *folder, const char *pattern,
                          const ancestor *above);

static stash_status keep(const walk *w, const char *path, bool is_folder)
{
    if (is_folder && w->opens_folders)
        return match(w, path, "**", NULL);
    is_folder &= !stash_text_ends(stash_text_of(path), "/");
    return add(w->paths, "", path, is_folder) ? STASH_OK : stash_fail_memory(w->err);
}

/* Lists the names in `folder` that match `part`. Folders go on with `for_folders`, if that is not
 * NULL, and are kept otherwise; files are kept if `keeps_files`. */
static stash_status match_names(const walk *w, const char *folder, const char *part,
                                const char *for_folders, bool keeps_files, const ancestor *above)
{
    const char *where = folder[0] ? folder : ".";
    stash_file_info info;
    int failure = w->io.backend->stat(w->io.context, where, &info);
    if (failure == ENOENT || failure == ENOTDIR || (failure == 0 && !info.is_folder))
        return STASH_OK;
    ancestor here = {failure == 0 ? info.identity : 0, above};
    for (const ancestor *a = above; failure == 0 && a; a = a->parent)
        if (a->identity == here.identity)
            return STASH_OK;
    listing list = {.folder = folder, .pattern = part};
    if (failure == 0)
        failure = w->io.backend->list ? w->io.backend->list(w->io.context, where, note_name, &list)
                                      : ENOTSUP;
    stash_status status =
        failure == 0 ? STASH_OK : stash_io_fail(w->io, failure, where, "list", w->err);
    for (size_t i = 0; status == STASH_OK && i < stash_paths_count(&list.found); i++) {
        const char *path = stash_paths_at(&list.found, i);
        bool is_folder = stash_text_ends(stash_text_of(path), "/");
        if (is_folder && for_folders)
            status = match(w, path, for_folders, &here);
        else if (is_folder || keeps_files)
            status = keep(w, path, is_folder);
    }
    stash_paths_free(&list.found);
    return status;
}

static stash_status match_part(const walk *w, const char *folder, const char *pattern,
                               const ancestor *above, stash_arena *arena)
{
    size_t size = strcspn(pattern, "/");
    const char *rest = pattern + size + strspn(pattern + size, "/");
    const char *part = stash_arena_copy(arena, pattern, size);
    const char *path = part ? join(arena, folder, part, "") : NULL;
    if (!path)
        return stash_fail_memory(w->err);
    if (strcmp(part, "**") == 0) {
        if (*rest)
            STASH_TRY(match(w, folder, rest, above));
        return match_names(w, folder, "*", pattern, !*rest, above);
    }
    stash_file_info info;
    /* A name that exists is taken literally, so a folder called "run[1]" can hold a glob. */
    bool is_passed_through = w->io.backend->is_remote && *rest && !stash_path_is_glob(part);
    int failure = is_passed_through ? 0 : w->io.backend->stat(w->io.context, path, &info);
    if (failure == 0)
        return *rest ? match(w, path, rest, NULL) : keep(w, path, info.is_folder);
    /* A server that fails must not pass for one that lacks the name. */
    if (w->io.backend->is_remote && failure != ENOENT &&
        !(failure == EACCES && stash_path_is_glob(part)))
        return stash_io_fail(w->io, failure, path, "open", w->err);
    if (stash_path_is_glob(part))
        return match_names(w, folder, part, *rest ? rest : NULL, !*rest, above);
    return STASH_OK;
}

static stash_status match(const walk *w, const char *folder, const char *pattern,
                          const ancestor *above)
{
    stash_arena arena = {0};
    stash_status status = match_part(w, folder, pattern, above, &arena);
    stash_arena_free(&arena);
    return status;
}

static int compare_paths(const void *a, const void *b)
{
    return stash_natural_compare(*(const char *const *)a, *(const char *const *)b);
}

stash_status stash_paths_matching(stash_paths *paths, stash_io io, const char *base,
                                  const char *pattern, bool opens_folders, stash_error *err)
{
    size_t lead = pattern[0] == '/' ? 1 : stash_url_lead(pattern);
    if (lead > 1)
        lead += strcspn(pattern + lead, "/");
    const char *folder = lead > 0 ? stash_arena_copy(&paths->arena, pattern, lead)
                         : base   ? base
                                  : "";
    if (!folder)
        return stash_fail_memory(err);
    walk w = {paths, stash_io_at(io, folder), opens_folders, err};
    STASH_TRY(match(&w, folder, pattern + lead + strspn(pattern + lead, "/"), NULL));
    if (stash_paths_count(paths) > 1)
        qsort(paths->list.data, stash_paths_count(paths), sizeof(const char *), compare_paths);
    return STASH_OK;
}

void stash_paths_free(stash_paths *paths)
{
    stash_arena_free(&paths->arena);
    stash_buffer_free(&paths->list);
}
