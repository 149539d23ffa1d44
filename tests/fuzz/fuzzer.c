/* libFuzzer's entry points. It ignores arguments with two dashes, so --target=NAME is ours. */
#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const fuzz_target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = "";
    for (int i = 1; i < *argc; i++)
        if (stash_text_starts(stash_text_of((*argv)[i]), "--target="))
            name = (*argv)[i] + strlen("--target=");
    target = fuzz_target_named(name);
    fuzz_require(target->run, "a build with this target's libraries");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(target, data, size);
    return 0;
}
