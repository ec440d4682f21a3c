# shellcheck shell=bash
# usage: source start_server.sh BIN_FOLDER CHECKPOINT
# The server runs until the script ends. `address_of grpc` and `address_of http` say where.

log=$(mktemp)

# Free ports, so that a server that is already running does not matter.
"$1/qlinear-server" --model "demo=$2" --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 \
  2> >(tee "$log" >&2) &
readonly server=$!
stop_server() {
  kill "$server" 2>/dev/null && wait "$server"
  rm -f "$log"
}
trap stop_server EXIT

until grep -q ' info ready$' "$log"; do
  kill -0 "$server" 2>/dev/null || exit 1
  sleep 0.05
done
address_of() { sed -En "s/.* listening.* $1=\"([^\"]*)\".*/\1/p" "$log"; }
