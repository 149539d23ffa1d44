/* arraystash verify: read everything, and list what cannot be. */
#include "cli.h"

static void print_report(const stash_value *found)
{
    size_t damaged = stash_value_count(stash_value_find(found, "damaged"));
    bool is_checked = count_in(found, "checksummed");
    if (count_in(found, "rebuilt_indexes") > 0)
        puts("rebuilt the index");
    print_lines("damaged", found, "damaged");
    print_lines("not read", found, "unreadable");
    printf("%" PRId64 " items %s, ", count_in(found, "items"),
           is_checked ? "verified" : "readable");
    print_size((double)count_in(found, "bytes"));
    if (damaged > 0)
        printf("; %zu damaged", damaged);
    puts(is_checked || damaged > 0
             ? ""
             : "; the format has no checksums, so a changed value would not show");
}

static int run(arguments *args)
{
    double started = seconds_now();
    stash_verify_options options = {sizeof options, args->flags.rebuild_index, show_items,
                                    &started};
    stash_value *found;
    stash_error err;
    if (stash_verify(args->sources, args->source_count, &args->open, &options, &found, &err) !=
        STASH_OK)
        return report(&err);
    return conclude(found, "ok", args->flags.json, print_report);
}

const command verify_command = {
    "verify",      "Read everything, and list each damaged item", "SOURCE... [FLAGS]",
    "train.stash", " --rebuild-index --json --prefix ",           run};
