/* Checking an array that a caller gives us to write. `subject` starts the messages. */
#ifndef STASH_ENGINE_INPUT_H
#define STASH_ENGINE_INPUT_H

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"

stash_status stash_input_type(const char *subject, const stash_array *array, stash_arena *arena,
                              const stash_type **type, stash_error *err);
stash_status stash_input_size(const char *subject, const stash_array *array, const stash_type *type,
                              uint64_t *bytes, stash_error *err);
/* Both, giving a copy of the struct with every member filled in. */
stash_status stash_input_array(const char *subject, const stash_array *given, stash_arena *arena,
                               stash_array *array, const stash_type **type, stash_error *err);

#endif
