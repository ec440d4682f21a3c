#!/usr/bin/env bash
# usage: lint.sh BUILD_FOLDER
# Every warning is an error. The build must be complete, because sources include generated code.
set -euo pipefail

readonly build=$1 tools=$1/venv
cd "$(dirname "${BASH_SOURCE[0]}")/.."

files() { git ls-files --cached --others --exclude-standard -- "$@"; }
# The batches, and the files that compile alone.
compiled_in() { grep -oP '"file": "\K[^"]+(\.cxx|(?<!\.pb)\.cc)' "$1/compile_commands.json" | sort -u; }
tidy() {
  xargs -r -P "$(nproc)" -I FILE clang-tidy --quiet --extra-arg=-Wno-unknown-warning-option \
    --extra-arg=-Wno-ignored-optimization-argument FILE "$@" 2> >(grep -v ' generated' >&2)
}

# clang does not know nvcc's flags or __ldca, and expects a header of cuRAND's. All inline assembly
# looks alike to it.
tidy_kernels() {
  local cuda=$build/toolchain/targets/x86_64-linux
  echo 'template <typename T> __device__ T __ldca(const T*);' >"$tools/curand_mtgp32_kernel.h"
  files '*.cu' | tidy --checks=-bugprone-branch-clone -- -xcuda --cuda-host-only -nocudalib --cuda-path="$cuda" -std=c++20 -I. \
    -isystem "$cuda/include/cccl" -isystem "$tools" -Wno-unknown-cuda-version -DQLINEAR_ELEMENT=kU4
}

"$tools/bin/pip" install --quiet --requirement scripts/lint-requirements.txt

echo "clang-format"
files '*.cc' '*.h' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
echo "buf"
"$tools/bin/buf" lint proto
"$tools/bin/buf" format --diff --exit-code proto
echo "shellcheck"
files dev .ci/run '*.sh' | xargs shellcheck
echo "ruff and mypy"
files '*.py' '*.pyi' | xargs "$tools/bin/ruff" check --quiet
files '*.py' '*.pyi' | xargs "$tools/bin/ruff" format --quiet --diff
files '*.py' '*.pyi' ':!tests' | xargs "$tools/bin/mypy"

echo "clang-tidy"
compiled_in "$build/python" | grep /client/python/ | tidy -p "$build/python"
files 'examples/*.cc' | tidy -- -std=c++20 -Iclient/include -isystem "$build/generated"
tidy_kernels
compiled_in "$build" | tidy -p "$build"
