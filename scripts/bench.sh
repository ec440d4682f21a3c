#!/usr/bin/env bash
# usage: bench.sh BIN_FOLDER PYTHON RESULTS_FOLDER
# Runs every benchmark. PYTHON needs qlinear, PyTorch and Matplotlib.
set -euo pipefail

readonly bin=$1 python=$2 results=$3
sources=$(dirname "${BASH_SOURCE[0]}")/..
readonly sources

mkdir -p "$results"
"$bin/qlinear-round-trip-bench" | tee "$results/round_trips.txt"
"$python" "$sources/tests/bench/frontend_bench.py" "$bin" | tee "$results/python.txt"
"$bin/qlinear-load-bench" | tee "$results/load.txt"

if [[ ! -x $bin/qlinear-kernel-bench ]] || ! nvidia-smi -L &>/dev/null; then
  echo "Skipping the kernels: they need a GPU and a CUDA build."
  exit
fi
"$bin/qlinear-kernel-bench" --csv >"$results/kernels.csv"
"$bin/qlinear-kernel-bench" --csv --other-shapes --formats 'int4_g128|int8_pc|fp6_e3m2_pc' \
  >"$results/other_shapes.csv"
"$bin/qlinear-kernel-bench" --csv --formats int4_g128 --batches 17,32,64,100,128,512,1000,2048 \
  >"$results/large_batches.csv"
"$bin/qlinear-kernel-bench" --csv --batches 512 >"$results/formats_at_512.csv" \
  --formats 'int4_g128(_zp|_f32)?|w4afp8_g128|int8_pc|fp6_e3m2_pc|fp8_e4m3_pc|nvfp4|q4_k|fp16'
"$bin/qlinear-kernel-bench" --csv --other-shapes --formats int4_g128 --batches 17,100,1000 \
  >"$results/other_shapes_large.csv"
"$python" "$sources/tests/bench/tinygemm_bench.py" "$sources/docs/results/peers.csv" \
  >"$results/tinygemm.csv"
"$python" "$sources/tests/bench/report.py" "$results"
