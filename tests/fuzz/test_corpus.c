/* Runs a target over its seeds, each of which must read, and over the inputs that once found a
 * fault. Each goes through mappings and through plain reads. */
#include "fuzz.h"

#include <glob.h>
#include <stdio.h>

enum { SKIPPED = 77 };

static size_t run_file(const fuzz_target *target, const char *path)
{
    static uint8_t data[1 << 16];
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(data, 1, sizeof data, file) : 0;
    fuzz_require(file && fclose(file) == 0 && size < sizeof data, "a small, readable input");
    (void)fprintf(stderr, "%s\n", path);
    size_t successes = fuzz_run(target, data, size);
    data[0] ^= FUZZ_NEVER_MAPS;
    return stash_min(successes, fuzz_run(target, data, size));
}

static size_t run_folder(const fuzz_target *target, const char *kind, bool must_read)
{
    char pattern[64];
    glob_t found = {0};
    (void)snprintf(pattern, sizeof pattern, "%s/%s/*", kind, target->name);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; i < count; i++)
        fuzz_require(run_file(target, found.gl_pathv[i]) > 0 || !must_read, "the seed to read");
    globfree(&found);
    return count;
}

int main(int argc, char **argv)
{
    const fuzz_target *target = fuzz_target_named(argc > 1 ? argv[1] : "");
    if (!target->run)
        return SKIPPED;
    fuzz_require(run_folder(target, "seeds", true) > 0, "some seeds");
    run_folder(target, "findings", false);
    return 0;
}
