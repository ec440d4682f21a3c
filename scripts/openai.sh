#!/usr/bin/env bash
# usage: openai.sh BUILD_FOLDER GGUF [LLAMA_SERVER_FLAGS...]
set -euo pipefail

readonly build=$1 model=$2
# shellcheck source=scripts/start_server.sh
source "$(dirname "${BASH_SOURCE[0]}")/start_server.sh" "$build/bin" "$model"

QLINEAR_SERVER=$(address_of grpc) GGML_BACKEND_PATH=$build/lib/libggml-qlinear.so \
  "$build/llama/bin/llama-server" --model "$model" --override-tensor .=QLINEAR "${@:3}" &
readonly frontend=$!
trap 'kill "$frontend" 2>/dev/null && wait "$frontend"; stop_server' EXIT
wait "$frontend"
