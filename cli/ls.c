/* arraystash ls: a line for each item. */
#include "cli.h"

static void print_item(const stash_item_info *info, bool as_json)
{
    const stash_array *array = &info->array;
    fputs(as_json ? ", \"dtype\": " : "\t", stdout);
    print_text(array->type_name, strlen(array->type_name), as_json);
    fputs(as_json ? ", \"shape\": " : "\t", stdout);
    print_shape(array, as_json);
    if (as_json) {
        printf(", \"codec\": \"%s\", \"stored_bytes\": %" PRIu64 ", \"path\": ", info->codec,
               info->stored_bytes);
        print_text(info->path, strlen(info->path), true);
    } else {
        putchar('\t');
        print_size((double)info->stored_bytes);
        if (strcmp(info->codec, "none") != 0)
            printf("\t%s", info->codec);
    }
}

static int run(arguments *args)
{
    bool as_json = args->flags.json;
    stash_store *store;
    stash_error err;
    if (args->flags.key)
        return complain("ls lists every key; --prefix keeps some");
    if (open_store(args, &store, &err) != STASH_OK)
        return report(&err);
    int exit_status = 0;
    fputs(as_json ? "[" : "", stdout);
    for (int64_t i = 0; i < stash_store_count(store); i++) {
        stash_item_info info = {.struct_size = sizeof info};
        bool is_readable = stash_store_info(store, i, args->flags.field, &info, &err) == STASH_OK;
        if (!is_readable)
            exit_status = report(&err);
        size_t size;
        const char *key = stash_store_key(store, i, &size);
        if (as_json)
            fputs(i > 0 ? ",\n {\"key\": " : "{\"key\": ", stdout);
        print_text(key, size, as_json);
        if (is_readable) {
            print_item(&info, as_json);
        } else if (as_json) {
            fputs(", \"error\": ", stdout);
            print_text(err.message, strlen(err.message), true);
        }
        putchar(as_json ? '}' : '\n');
        stash_array_release(&info.array);
    }
    fputs(as_json ? "]\n" : "", stdout);
    stash_store_close(store);
    return exit_status;
}

const command ls_command = {"ls",
                            "List the items, with their types and shapes",
                            "SOURCE... [FLAGS]",
                            "model.safetensors --prefix encoder.",
                            " --field --json ",
                            run};
