#include "io/system.h"

#include "base/checked.h"
#include "base/thread.h"

#include <fnmatch.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define HUGE_PAGE (2 * STASH_MIB)
#define SMALL_STEP (64 * STASH_KIB)
#define MOST_SPARE_BYTES (64 * STASH_MIB)
enum { MOST_SPARE_BLOCKS = 32 };

typedef struct block {
    void *pages;
    size_t size;
} block;

static block spares[MOST_SPARE_BLOCKS]; /* oldest first */
static size_t spare_count;
static size_t spare_bytes;

static block remove_spare(size_t index)
{
    block taken = spares[index];
    spare_count--;
    spare_bytes -= taken.size;
    memmove(spares + index, spares + index + 1, (spare_count - index) * sizeof *spares);
    return taken;
}

static block take_spare(size_t size)
{
    block taken = {0};
    stash_lock(STASH_LOCK_PAGES);
    /* The newest is the likeliest to be in the CPU's cache. */
    for (size_t i = spare_count; !taken.pages && i-- > 0;)
        if (spares[i].size >= size && spares[i].size - size <= size / 4)
            taken = remove_spare(i);
    stash_unlock(STASH_LOCK_PAGES);
    return taken;
}

static void *map_fresh(size_t size)
{
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    uint8_t *area =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return NULL;
    if (slack == 0)
        return area;
    size_t lead = -(uintptr_t)area % HUGE_PAGE;
    if (lead > 0)
        munmap(area, lead);
    munmap(area + lead + size, slack - lead);
    madvise(area + lead, size, MADV_HUGEPAGE);
    return area + lead;
}

void *stash_pages_alloc(size_t *size)
{
    *size = stash_divide_up(*size, SMALL_STEP) * SMALL_STEP;
    block spare = take_spare(*size);
    if (!spare.pages)
        return map_fresh(*size);
    *size = spare.size;
    return spare.pages;
}

void stash_pages_free(void *pages, size_t size)
{
    block dropped[MOST_SPARE_BLOCKS] = {{pages, size}};
    size_t dropped_count = 1;
    if (size <= MOST_SPARE_BYTES) {
        dropped_count = 0;
        stash_lock(STASH_LOCK_PAGES);
        while (spare_count == MOST_SPARE_BLOCKS || spare_bytes + size > MOST_SPARE_BYTES)
            dropped[dropped_count++] = remove_spare(0);
        spares[spare_count++] = (block){pages, size};
        spare_bytes += size;
        stash_unlock(STASH_LOCK_PAGES);
    }
    for (size_t i = 0; i < dropped_count; i++)
        munmap(dropped[i].pages, dropped[i].size);
}

uint64_t stash_descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 256;
}

const char *stash_working_folder(stash_arena *arena)
{
    char folder[PATH_MAX];
    return getcwd(folder, sizeof folder) ? stash_arena_string(arena, folder) : NULL;
}

bool stash_name_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_PERIOD | FNM_NOESCAPE) == 0;
}
