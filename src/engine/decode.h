/* What decode.c hands to the part of the engine that drives one codec. */
#ifndef STASH_ENGINE_DECODE_H
#define STASH_ENGINE_DECODE_H

#include "engine/plan.h"

/* Rows within one block of an item, to be put in `out` as its stored type. */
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

#endif
