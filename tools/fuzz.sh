#!/bin/sh
# Fuzzes the parsers under ASan and UBSan, one after another.
#
#     sh tools/fuzz.sh [TARGET...]      by default all the folders of tests/fuzz/seeds
#
# FUZZ_SECONDS is the time for each (300), and 0 only builds. Each target's corpus and log stay in
# build/fuzz, so a later run goes on from there. The status is 1 if any target found a fault.
set -eu
cd "$(dirname "$0")/.."
seconds=${FUZZ_SECONDS:-300}
build=build/fuzz
[ $# -gt 0 ] || set -- $(ls tests/fuzz/seeds)

# libhdf5 is left out so that no input can reach it: its faults are not ours to mend.
cmake -S . -B $build -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER="${CLANG:-clang}" \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -gline-tables-only" -DSTASH_FUZZ=ON \
    -DSTASH_SANITIZE=address,undefined -DSTASH_WITH_HDF5=OFF >/dev/null
cmake --build $build --target fuzzer -- --quiet
[ "$seconds" -gt 0 ] || exit 0

status=0
for target; do
    [ -d "tests/fuzz/seeds/$target" ] || { echo "there is no target $target" >&2; exit 2; }
    log=$build/$target.log
    mkdir -p "$build/corpus/$target" "$build/findings/$target"
    if ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=12 UBSAN_OPTIONS=print_stacktrace=1 \
        $build/tests/fuzz/fuzzer "--target=$target" -max_total_time="$seconds" -max_len=16384 \
        -timeout=5 -rss_limit_mb=512 -malloc_limit_mb=64 -print_final_stats=1 \
        -dict=tests/fuzz/words.dict "-artifact_prefix=$build/findings/$target/" \
        "$build/corpus/$target" tests/fuzz/*/"$target" >"$log" 2>&1; then
        awk -v target="$target" '$2 == "DONE" { edges = $4 }
            $1 == "Done" { print target ": clean, " $2 " runs in " $5 " s, " edges " edges" }' "$log"
    else
        echo "$target: FAULT, see $log"
        grep -E '^SUMMARY|Test unit written' "$log" || true
        status=1
    fi
done
exit $status
