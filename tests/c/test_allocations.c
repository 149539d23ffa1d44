/* Every allocation of every public call is made to fail in turn; see sweep.h. */
#include "server.h"
#include "sweep.h"

/* An export that is not here must be in a scenario. */
static const char never_allocating[] = " ";

static void no_export_is_forgotten(void **state)
{
    size_t size;
    size_t exports = 0;
    size_t wrong = 0;
    char *map = (char *)read_file(PROJECT_FOLDER "/src/exports.map", &size);
    map[size] = '\0';
    for (const char *at = map; (at = strstr(at, " stash_")) != NULL; at++, exports++) {
        char name[64];
        char word[sizeof name + 2];
        (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(at + 1, ";"), at + 1);
        (void)snprintf(word, sizeof word, " %s ", name + strlen("stash_"));
        bool is_listed = strstr(never_allocating, word) != NULL;
        if (is_listed == was_swept(name)) {
            print_error(is_listed ? "%s is listed as never allocating, but does\n"
                                  : "%s is neither in a sweep nor listed as never allocating\n",
                        name);
            wrong++;
        }
    }
    free(map);
    print_message("%ld failures were injected\n", failed_allocations());
    assert_true(exports > 100);
    assert_int_equal(wrong, 0);
}

int go_on = 1;
int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {TEST(every_format_is_read),
                                       TEST(sources_of_every_kind_are_read),
                                       TEST(an_outside_format_is_read),
                                       TEST(urls_are_read),
                                       TEST(batches_are_loaded),
                                       TEST(stores_are_verified_and_compared),
                                       TEST(every_format_is_written),
                                       TEST(urls_are_written),
                                       TEST(stores_are_converted_and_merged),
                                       TEST(every_storage_type_is_written_and_read),
                                       TEST(files_grow_in_place),
                                       cmocka_unit_test(no_export_is_forgotten)};
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, start_server, stop_server);
}
