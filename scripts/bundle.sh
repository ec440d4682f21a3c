#!/usr/bin/env bash
# usage: bundle.sh BUILD_FOLDER DESTINATION
# Copies the programs with their libraries and test data. The other machine supplies glibc, the
# NVIDIA driver and, for the benchmarks, cuBLAS.
set -euo pipefail

readonly build=$1 bundle=$2

rm -rf "$bundle"
mkdir -p "$bundle/bin"
cp -rL "$build/share" "$bundle/"
for program in "$build"/bin/*; do
  x86_64-conda-linux-gnu-strip -o "$bundle/bin/${program##*/}" "$program"
done
python3 "$(dirname "${BASH_SOURCE[0]}")/../toolchain/carry.py" "$bundle/lib" "$bundle"/bin/* \
  --leave-out libcublas
du -sh "$bundle"
