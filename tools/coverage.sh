#!/bin/sh
# Measures which lines of the C the C and Python tests reach, in build/coverage.
#
#   coverage.sh                  all of the steps below, from zero
#   coverage.sh build
#   coverage.sh c [ARGS]         runs ctest, and adds to the counts
#   coverage.sh python [ARGS]    runs pytest, likewise
#   coverage.sh report           fails under 90%, and writes build/coverage/uncovered.txt
#
# A process that is killed leaves no counts, so the figure errs on the low side.
set -eu
cd "$(dirname "$0")/.."
work="$PWD/build/coverage"
PATH="$PWD/.venv/bin:$PATH"

site_of() {
    "$1/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))"
}

build() {
    mkdir -p "$work"
    gcc -fPIC -c tools/coverage_exit.c -o "$work/exit.o"
    link="$work/exit.o -Wl,--wrap=_exit"
    # Counters that threads raced on would make lines that never ran seem to have.
    CC=gcc cmake -S . -B "$work" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Coverage \
        -DCMAKE_C_FLAGS="-O1 --coverage -fprofile-update=atomic" \
        -DCMAKE_EXE_LINKER_FLAGS="$link" -DCMAKE_MODULE_LINKER_FLAGS="$link" \
        -DSKBUILD=1 -DSKBUILD_SCRIPTS_DIR=bin -DSTASH_TESTS=ON -DSTASH_REQUIRE_ALL=ON \
        -DPython_EXECUTABLE="$PWD/.venv/bin/python"
    cmake --build "$work" -- --quiet

    # An environment with this build of the package, which borrows everything else from .venv.
    python -m venv --without-pip "$work/venv"
    site=$(site_of "$work/venv")
    rm -rf "$site/arraystash"
    cp -r python/arraystash "$site/"
    cp "$work/_native.abi3.so" "$site/arraystash/"
    cp "$work/arraystash" "$work/venv/bin/"
    cp tools/coverage_exit.py "$site/"
    ln -sfn "$PWD/.venv/servers" "$work/venv/servers"
    echo "import coverage_exit, site; site.addsitedir('$(site_of .venv)')" >"$site/borrowed.pth"
}

run_c() {
    ctest --test-dir "$work" --output-on-failure --no-tests=error "$@"
}

# test_install.py builds copies of its own, which count nothing.
run_python() {
    PATH="$work/venv/bin:$PATH" python -m pytest -q --ignore tests/python/test_install.py "$@"
}

report() {
    python tools/coverage_report.py "$work"
}

step=${1:-all}
[ $# = 0 ] || shift
case $step in
all)
    rm -rf "$work"
    build
    run_c -j 2
    run_python
    report
    ;;
build | report) "$step" ;;
c | python) "run_$step" "$@" ;;
*)
    echo "usage: $0 [build | c [ARGS] | python [ARGS] | report]" >&2
    exit 2
    ;;
esac
