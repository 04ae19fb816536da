#!/usr/bin/env bash
# Wraps rustc for the workspace's own crates, and adds libFuzzer's coverage hooks and every run-time
# check. The dependencies stay as they are, so the fuzzer shares their build with the tests.
set -euo pipefail

[[ ${CARGO_CRATE_NAME:-} == humpyard_* ]] || exec "$@"
exec "$@" -C debug-assertions -C overflow-checks -C passes=sancov-module \
    -C llvm-args=-sanitizer-coverage-level=4 \
    -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-pc-table \
    -C llvm-args=-sanitizer-coverage-trace-compares
