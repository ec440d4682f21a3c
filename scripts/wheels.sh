#!/usr/bin/env bash
# usage: wheels.sh INSTALLED_FOLDER DESTINATION PYTHON...
# Makes the client's wheel with each Python, and one that installs the server and the command.
set -euo pipefail

readonly installed=$1 destination=$2 platform=manylinux_2_28_x86_64
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for python in "${@:3}"; do
  "$python" -m venv --clear "$work/venv"
  "$work/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "$(dirname "${BASH_SOURCE[0]}")/.."
done
"$work/venv/bin/pip" install --quiet wheel
"$work/venv/bin/wheel" tags --remove --platform-tag "$platform" "$work"/*.whl

version=$("$installed/bin/qlinear" --version)
readonly stem=$work/server/qlinear_server-$version
# pip unpacks `data` into its prefix, where the programs find lib/qlinear as they do in the tarball.
mkdir -p "$stem".{dist-info,data/data/lib}
cp -r "$installed/bin" "$stem.data/data/"
cp -r "$installed/lib/qlinear" "$stem.data/data/lib/"
rm -r "$stem.data/data/lib/qlinear/include"
cp "$installed/share/doc/qlinear/LICENSE" "$stem.dist-info/"
printf '%s\n' "Metadata-Version: 2.1" "Name: qlinear-server" "Version: $version" "License: Apache-2.0" \
  "Summary: A gRPC server for quantized linear layers, and its command" >"$stem.dist-info/METADATA"
printf '%s\n' "Wheel-Version: 1.0" "Root-Is-Purelib: false" "Tag: py3-none-$platform" >"$stem.dist-info/WHEEL"
"$work/venv/bin/wheel" pack --dest-dir "$work" "$work/server"
mv "$work"/*.whl "$destination/"
