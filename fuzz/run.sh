#!/usr/bin/env bash
# Usage: run.sh [SECONDS [TARGET...]]. Fuzzes each target in turn, and stops at the first failure.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-60}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    echo "Give the seconds for each target first, as in ARGS='600 slot-file'." >&2
    exit 2
fi

RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/instrument.sh cargo build --locked --release --workspace \
    --target-dir target --features humpyard-fuzz/link-libfuzzer --bin humpyard-fuzz
fuzzer=target/release/humpyard-fuzz

mkdir -p target/fuzz
targets=${*:2}
for target in ${targets:-$(FUZZ_TARGET='' $fuzzer 2>/dev/null)}; do
    echo "==> Fuzzing $target for $seconds s"
    corpus=target/fuzz/$target
    if ! FUZZ_TARGET=$target FUZZ_CORPUS=$corpus $fuzzer "$corpus" -artifact_prefix="$corpus-" \
        -max_total_time="$seconds" -max_len=32768 -timeout=5 2>"$corpus.log"; then
        grep -avE '^#|NEW_FUNC|^WARNING' "$corpus.log" >&2
        echo "To try a saved input again: FUZZ_TARGET=$target $fuzzer FILE" >&2
        exit 1
    fi
    grep DONE "$corpus.log"
done
