/* What decode.c hands to the part of the engine that drives one codec. */
#ifndef STASH_ENGINE_DECODE_H
#define STASH_ENGINE_DECODE_H

#include "engine/plan.h"

/* Rows of an item, which for lilcom are within one blob,, to be put in `out` as its stored type. */
typedef struct stash_decoding {
    const stash_item *item;
    uint64_t row;
    uint64_t rows;
    uint8_t *out;
} stash_decoding;

/* Those of one item are together, in order. Each may use the worker's scratch. */
typedef stash_status (*stash_decoder)(const stash_request *request, const stash_decoding *list,
                                      size_t count, stash_worker *worker, stash_error *err);

stash_status stash_decode_lilcom(const stash_request *request, const stash_decoding *list,
                                 size_t count, stash_worker *worker, stash_error *err);
stash_status stash_decode_kaldi(const stash_request *request, const stash_decoding *list,
                                size_t count, stash_worker *worker, stash_error *err);

stash_status stash_decode_chunks(const stash_request *request, const stash_decoding *list,
                                 size_t count, stash_worker *worker, stash_error *err);

/* One, on this thread. */
stash_status stash_decode_now(const stash_request *request, const stash_decoding *one,
                              stash_error *err);
/* All of an array's chunks, where they lie in a mapping of its file. */
stash_status stash_check_mapped_chunks(const stash_item *item, const stash_mapping *mapping,
                                       stash_error *err);

#endif
