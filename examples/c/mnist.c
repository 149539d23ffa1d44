/* Lists IDX files, or any other source, and converts them. Only one line here knows of IDX.
 *
 *   cc mnist.c idx.c $(pkg-config --cflags --libs arraystash) -o mnist && ./mnist raw all.npz */
#include "idx.h"

#include <inttypes.h>
#include <stdio.h>

static stash_status list(const stash_store *store, stash_error *err)
{
    for (int64_t position = 0; position < stash_store_count(store); position++) {
        stash_item_info info = {.struct_size = sizeof info};
        stash_status status = stash_store_info(store, position, NULL, &info, err);
        if (status != STASH_OK)
            return status;
        printf("%s: %s, %" PRIu64 " bytes of %s\n", info.path, info.format, info.stored_bytes,
               info.array.type_name);
        stash_array_release(&info.array);
    }
    return STASH_OK;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: mnist SOURCE TARGET\n", stderr);
        return 2;
    }
    stash_store *store = NULL;
    stash_value *report = NULL;
    stash_error err;
    bool is_done = idx_register(&err) == STASH_OK &&
                   stash_store_open(&store, argv[1], NULL, &err) == STASH_OK &&
                   list(store, &err) == STASH_OK &&
                   stash_convert(store, argv[2], NULL, &report, &err) == STASH_OK;
    if (!is_done)
        fprintf(stderr, "%s\n", err.message);
    stash_value_free(report);
    stash_store_close(store);
    return is_done ? 0 : 1;
}
