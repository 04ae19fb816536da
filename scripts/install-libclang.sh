#!/usr/bin/env bash
# Installs libclang, which generates RocksDB's Rust bindings, and a C++ compiler, unless present.
set -euo pipefail

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} || $(uname) == Darwin ]] ||
        PATH=$PATH:/sbin ldconfig -p | grep -E 'libclang(-[0-9]+)?\.so' >/dev/null
}

if has_libclang && command -v c++ >/dev/null; then
    exit 0
fi

sudo=$([[ $EUID == 0 ]] || echo sudo)
echo "==> Installing libclang and a C++ compiler with the system's package manager (for RocksDB)"
if command -v apt-get >/dev/null; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends libclang-dev g++ >/dev/null
elif command -v dnf >/dev/null; then
    $sudo dnf install -qy clang-devel gcc-c++
else
    echo "Found neither apt-get nor dnf. Install libclang and a C++ compiler, or set LIBCLANG_PATH." >&2
    exit 1
fi
