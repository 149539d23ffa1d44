#include "base/keys.h"

stash_text stash_keys_at(const stash_keys *keys, size_t position)
{
    const uint64_t *ends = (const uint64_t *)keys->ends.data;
    uint64_t start = position > 0 ? ends[position - 1] : 0;
    return (stash_text){(const char *)keys->text.data + start, ends[position] - start - 1};
}

/* The key's slot, or the free one where it belongs. */
static uint32_t *find_slot(const stash_keys *keys, stash_text key)
{
    size_t mask = keys->slot_count - 1;
    size_t at = stash_hash(key.data, key.size) & mask;
    while (keys->slots[at] && !stash_text_equal(stash_keys_at(keys, keys->slots[at] - 1), key))
        at = (at + 1) & mask;
    return &keys->slots[at];
}

static bool grow(stash_keys *keys)
{
    size_t slot_count = stash_max(8, keys->slot_count * 2);
    uint32_t *slots = stash_alloc_zeroed(slot_count, sizeof *slots);
    if (!slots)
        return false;
    stash_free(keys->slots);
    keys->slots = slots;
    keys->slot_count = slot_count;
    for (size_t i = 0; i < keys->count; i++)
        *find_slot(keys, stash_keys_at(keys, i)) = (uint32_t)(i + 1);
    return true;
}

stash_status stash_keys_add(stash_keys *keys, stash_text key, size_t *position, bool *is_new,
                            stash_error *err)
{
    if (keys->count == UINT32_MAX)
        return stash_fail(err, STASH_LIMIT, "over %u keys, which cannot be raised", UINT32_MAX);
    if (keys->count >= keys->slot_count / 2 && !grow(keys))
        return stash_fail_memory(err);
    uint32_t *slot = find_slot(keys, key);
    *is_new = *slot == 0;
    if (*is_new) {
        if (!stash_buffer_append(&keys->text, key.data, key.size) ||
            !stash_buffer_append(&keys->text, "", 1) ||
            !stash_buffer_append_le(&keys->ends, keys->text.size, sizeof(uint64_t)))
            return stash_fail_memory(err);
        *slot = (uint32_t)++keys->count;
    }
    *position = *slot - 1;
    return STASH_OK;
}

bool stash_keys_find(const stash_keys *keys, stash_text key, size_t *position)
{
    uint32_t found = keys->count > 0 ? *find_slot(keys, key) : 0;
    if (found)
        *position = found - 1;
    return found != 0;
}

void stash_keys_list(const stash_keys *keys, stash_error *err)
{
    size_t shown = stash_min(keys->count, 5);
    for (size_t i = 0; i < shown; i++)
        stash_error_append(err, "%s\"%.*s\"", i > 0 ? ", " : "",
                           STASH_SHOW(stash_keys_at(keys, i)));
    if (keys->count > shown)
        stash_error_append(err, " and %zu more", keys->count - shown);
    if (keys->count == 0)
        stash_error_append(err, "nothing");
}

void stash_keys_free(stash_keys *keys)
{
    stash_buffer_free(&keys->text);
    stash_buffer_free(&keys->ends);
    stash_free(keys->slots);
    *keys = (stash_keys){0};
}
