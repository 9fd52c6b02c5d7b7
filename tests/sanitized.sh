#!/usr/bin/env bash
# Usage: tests/sanitized.sh asan|tsan PYTHON [pytest's arguments]
#
# Runs tests in a Python that has a sanitized build of proflens, and fails if any process below it reports a
# fault. Reports go to files, since a test may hide a child's output and accept any status.
set -euo pipefail
sanitizer=$1 python=$2
shift 2
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

left_out=(
  greenlets               # greenlet copies and replaces the C stack, without telling the sanitizer
  leak_nothing            # it reads the figures of glibc's allocator, which the sanitizer replaces
  names_that_they_had     # NumPy reuses no temporary once the sanitizer wraps backtrace()
  takes_no_more_memory    # the sanitizer holds freed blocks back, so RSS grows with the run
  forks_and_stops_while   # GCC's sanitizer leaves its allocator locked in a child, if another thread was in it
  forks_among_ranges      # the same
  test_resident           # the sanitizer's shadow memory is resident too
  resident_memory_by_line # the same
  string_that_creeps_up   # the sanitizer's realloc moves the block every time
  loaded_after_the_start  # the sanitizer's wrapper of dlopen hides the caller, and so its run path
)
# GCC's ThreadSanitizer itself crashes when the thread that forked a child ends in it.
[ "$sanitizer" != tsan ] || left_out+=(forked_from_a_thread)
# It also delays signals until a call that it wraps, so no sample falls in native code.
[ "$sanitizer" != tsan ] || left_out+=(tells_the_states_apart finds_what_works)
# And it slows the sampler, which then looks too rarely for this.
[ "$sanitizer" != tsan ] || left_out+=(among_many_idle_threads)

# Tests crash programs and exhaust memory on purpose, and expect what happens without a sanitizer.
options="log_path=$reports/report:allocator_may_return_null=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
# CPython frees little at exit; test_leaks.py looks for leaks instead.
export ASAN_OPTIONS="$options:detect_leaks=0:malloc_context_size=8"
export UBSAN_OPTIONS="$options:print_stacktrace=1"
# A forked child starts a checkpoint thread of its own.
export TSAN_OPTIONS="$options:die_after_fork=0:atexit_sleep_ms=0:suppressions=$(dirname "$(realpath "$0")")/tsan.suppressions"
# A free-threaded Python's own locks are hidden from the sanitizer, so all its calls of libc would seem to race.
if "$python" -c 'import sys; sys.exit("t" not in sys.abiflags)'; then TSAN_OPTIONS+=:ignore_interceptors_accesses=1; fi

status=0
# Python is not built with the sanitizer, so its runtime is preloaded, and so is the C++ one that it wraps.
runtime=$("${CXX:-c++}" -print-file-name="lib$sanitizer.so")
selection=$(printf ' and not %s' "${left_out[@]}")
LD_PRELOAD="$runtime libstdc++.so.6" "$python" -m pytest -k "${selection# and }" "$@" || status=$?

for report in $(grep -rlE 'SUMMARY|runtime error|FATAL|CHECK failed|ERROR' "$reports"); do
  cat "$report"
  status=1
done
exit "$status"
