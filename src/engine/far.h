/* Keeping many requests under way when files are remote. Formats and codecs read as they always do,
 * one thing after another; either many of them do so at once, or their bytes are fetched first. */
#ifndef STASH_ENGINE_FAR_H
#define STASH_ENGINE_FAR_H

#include "engine/plan.h"
#include "io/crew.h"

/* A crew as large as the catalog's connections allow, watched as `watched` is; that may be NULL. */
stash_status stash_far_run(const stash_catalog *catalog, const stash_run *watched,
                           stash_chore chore, void *context, size_t count, stash_error *err);

/* As stash_locate, each item by itself. */
stash_status stash_locate_far(stash_catalog *catalog, stash_item *items, size_t count,
                              stash_want want, stash_arena *arena, stash_error *err);

/* Fetches the small chunks that stash_check_chunks is about to read. */
stash_status stash_warm_unchecked(const stash_plan *plan, stash_error *err);

typedef stash_status (*stash_route)(const stash_request *request, stash_piece *pieces, size_t count,
                                    stash_error *err);

/* Sends the pieces down the route in waves that fit the cache, fetching each wave's bytes first. */
stash_status stash_route_far(stash_route route, const stash_request *request,
                             const stash_piece *pieces, size_t count, stash_error *err);

#endif
