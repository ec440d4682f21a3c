#!/usr/bin/env bash
# usage: demo.sh BIN_FOLDER CHECKPOINT
set -euo pipefail

readonly bin=$1 checkpoint=$2
# shellcheck source=scripts/start_server.sh
source "$(dirname "${BASH_SOURCE[0]}")/start_server.sh" "$bin" "$checkpoint"

step() {
  printf '\n$ qlinear %s\n' "$*"
  "$bin/qlinear" --server "$(address_of grpc)" "$@"
}

step layers | awk 'NR <= 24; NR == 25 { print "    ..." }'
step verify
step bench --seconds 1
printf '\nMetrics are at http://%s/metrics until the demo ends.\n' "$(address_of http)"
printf '"./dev serve" keeps a server running, with metrics at http://127.0.0.1:9400/metrics.\n\n'
