#!/usr/bin/env bash
# usage: bundle.sh BUILD_FOLDER DESTINATION
# Copies the programs with their libraries and test data. The other machine supplies glibc, the
# NVIDIA driver and, for the benchmarks, cuBLAS and OpenBLAS.
set -euo pipefail

readonly build=$1 bundle=$2
readonly supplied='/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|cublas|cublasLt|openblas|gfortran|quadmath))\.so'

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib}
cp -rL "$build/share" "$bundle/"
for program in "$build"/bin/*; do
  strip -o "$bundle/bin/${program##*/}" "$program"
done
ldd "$build"/bin/* | awk '$2 == "=>" { print $3 }' | sort -u | grep -Ev "$supplied" |
  xargs cp -L -t "$bundle/lib"
# Unlike DT_RUNPATH, DT_RPATH also holds for the libraries' own dependencies.
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$bundle"/bin/*
du -sh "$bundle"
