/* Runs checks on each SIMD tier. They do without cmocka, so that tools/test-arm.sh can build them
 * with a cross compiler and its C library alone. */
#ifndef STASH_TEST_TIERS_H
#define STASH_TEST_TIERS_H

#include "base/random.h"
#include "kernels/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 64, GUARD_BYTE = 0xA5 };

static stash_kernels scalar;
static stash_kernels simd; /* the tier under test, which is first plain C itself */
static char case_at_hand[200];

#define CASE(...) (void)snprintf(case_at_hand, sizeof case_at_hand, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))

static _Noreturn void give_up(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "%s:%d: in the tier %s, %s is false for %s\n", file, line, simd.tier,
                  condition, case_at_hand);
    abort();
}

/* Room for a result, off its alignment, between guard bytes. */
typedef struct guarded {
    uint8_t *memory;
    uint8_t *at;
    size_t size;
} guarded;

static inline guarded guard(size_t size, size_t shift)
{
    uint8_t *memory = malloc(GUARD + shift + size + GUARD);
    CHECK(memory != NULL);
    memset(memory, GUARD_BYTE, GUARD + shift + size + GUARD);
    return (guarded){memory, memory + GUARD + shift, size};
}

static inline void unguard(guarded room)
{
    for (size_t i = 0; i < GUARD; i++)
        CHECK(*(room.at - 1 - i) == GUARD_BYTE && room.at[room.size + i] == GUARD_BYTE);
    free(room.memory);
}

/* Frees both. */
static inline void check_same(guarded found, guarded expected)
{
    CHECK(memcmp(found.at, expected.at, expected.size) == 0);
    unguard(found);
    unguard(expected);
}

/* An argument names the tier that the library must have chosen by itself. */
static int check_each_tier(void (*checks)(void), int argc, char **argv)
{
    const char *chosen = stash_kernels_get()->tier;
    CHECK(stash_kernels_fill(&scalar, 0));
    for (size_t tier = 0; stash_kernels_tier(tier); tier++) {
        bool is_there = stash_kernels_fill(&simd, tier);
        if (is_there)
            checks();
        printf("%s: %s\n", stash_kernels_tier(tier),
               is_there ? "passed" : "SKIPPED, as this CPU lacks it");
    }
    CASE("a library that chose %s", chosen);
    CHECK(argc < 2 || strcmp(chosen, argv[1]) == 0);
    return 0;
}

#endif
