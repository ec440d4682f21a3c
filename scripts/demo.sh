#!/usr/bin/env bash
# usage: demo.sh BIN_FOLDER CHECKPOINT
set -euo pipefail

readonly bin=$1 checkpoint=$2
log=$(mktemp)

# Free ports, so that a server that is already running does not matter.
"$bin/qlinear-server" --model "demo=$checkpoint" --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 \
  2> >(tee "$log" >&2) &
readonly server=$!
trap 'kill "$server" 2>/dev/null && wait "$server"; rm -f "$log"' EXIT

until grep -q ' info ready$' "$log"; do
  kill -0 "$server" 2>/dev/null || exit 1
  sleep 0.05
done
address_of() { sed -En "s/.* listening.* $1=\"([^\"]*)\".*/\1/p" "$log"; }
step() {
  printf '\n$ qlinear %s\n' "$*"
  "$bin/qlinear" --server "$(address_of grpc)" "$@"
}

step layers | awk 'NR <= 24; NR == 25 { print "    ..." }'
step verify
step bench --seconds 1
printf '\nMetrics are at http://%s/metrics until the demo ends.\n' "$(address_of http)"
printf '"./dev serve" keeps a server running, with metrics at http://127.0.0.1:9400/metrics.\n\n'
