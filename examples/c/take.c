/* Draws a few rows of a table as normalised float32.
 *
 *   cc take.c $(pkg-config --cflags --libs arraystash) -o take && ./take shards */
#include <arraystash.h>

#include <inttypes.h>
#include <stdio.h>

enum { COUNT = 4 };

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: take SOURCE\n", stderr);
        return 2;
    }
    stash_read_options options = {
        .struct_size = sizeof options, .dtype = STASH_FLOAT32, .normalize = STASH_NORMALIZE_L2};
    stash_table *table;
    stash_array rows;
    stash_error err;
    int64_t ids[COUNT];
    if (stash_table_open(&table, argv[1], NULL, &err) != STASH_OK ||
        stash_table_sample(table, COUNT, 0, true, ids, &err) != STASH_OK ||
        stash_table_take(table, ids, COUNT, &options, &rows, &err) != STASH_OK) {
        fprintf(stderr, "%s\n", err.message);
        stash_table_close(table);
        return 1;
    }
    const stash_array *layout = stash_table_layout(table);
    printf("%" PRIu64 " rows of %s\n", layout->shape[0], layout->type_name);
    size_t width = rows.bytes / sizeof(float) / COUNT;
    for (size_t i = 0; i < COUNT && width > 0; i++)
        printf("row %" PRId64 " starts with %g\n", ids[i], ((const float *)rows.data)[i * width]);
    stash_array_release(&rows);
    stash_table_close(table);
    return 0;
}
