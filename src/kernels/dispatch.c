#include "kernels/kernels.h"

#include "base/thread.h"
#include "kernels/grid.h"

#include <stdlib.h>
#include <string.h>

static stash_kernels chosen;

static void choose(void)
{
    const char *forced = getenv("ARRAYSTASH_SIMD");
    stash_kernels_fill_scalar(&chosen);
    bool has_simd = (!forced || strcmp(forced, "scalar") != 0) && stash_kernels_fill_avx2(&chosen);
    stash_kernels_fill_crc32c(&chosen, has_simd);
    if (has_simd)
        stash_kernels_fill_grid_avx2(&chosen);
}

const stash_kernels *stash_kernels_get(void)
{
    stash_once(STASH_ONCE_KERNELS, choose);
    return &chosen;
}
