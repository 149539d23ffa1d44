/* A YAML 1.1 document as a tree of values, on libyaml. Plain scalars are read as PyYAML reads
 * nulls, bools and numbers. An alias shares its anchor's nodes, and "<<" merges. */
#ifndef STASH_CODECS_YAML_H
#define STASH_CODECS_YAML_H

#include "base/error.h"
#include "base/value.h"

stash_status stash_yaml_parse(stash_text text, stash_arena *arena, stash_value *value,
                              const char *path, stash_error *err);

#endif
