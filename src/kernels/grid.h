/* The inner loop of the grid codec, for chunks whose widths are all under 16. codecs/grid_decode.c
 * has the definition. */
#ifndef STASH_KERNELS_GRID_H
#define STASH_KERNELS_GRID_H

#include "base/checked.h"

enum { STASH_GRID_GROUP = 8, STASH_GRID_PADDING = 16 };

typedef struct stash_grid_groups {
    size_t count;
    const uint8_t *widths; /* four bits each */
    const uint8_t *bits;   /* followed by STASH_GRID_PADDING readable bytes */
    bool adds_last;
    size_t lag; /* 0, or at least a group; that many zeros come before `integers` */
    float step;
} stash_grid_groups;

/* Fills whole groups of integers, and of float32 values. */
typedef void (*stash_grid_kernel)(const stash_grid_groups *groups, uint32_t *integers,
                                  uint8_t *floats);

/* NULL on another kind of CPU. */
stash_grid_kernel stash_grid_avx2(void);

#endif
