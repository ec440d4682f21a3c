#!/usr/bin/env bash
# usage: images.sh BUILD_FOLDER, in a mount namespace of its own
# Builds the images into BUILD_FOLDER/cluster/images. Debian's Python stands in for the base image, so
# that no container registry is needed.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
readonly here build=$1 work=$1/cluster
mkdir -p "$work"/{images,tmp}
for folder in /var/{cache,lib}; do mount --no-mtab -t tmpfs none "$folder"; done
# An overlay, since resolv.conf may lead into it.
mkdir /var/lib/{upper,work}
mount --no-mtab -t overlay -o lowerdir=/run,upperdir=/var/lib/upper,workdir=/var/lib/work none /run
export TMPDIR=$work/tmp BUILDAH_ISOLATION=chroot BUILDAH_LAYERS=true
# buildah insists on finding netavark, which it does not run with this isolation.
ln -s /bin/false /var/lib/netavark
export CONTAINERS_HELPER_BINARY_DIR=/var/lib
# It would otherwise raise these, which a container may forbid.
limits=(--ulimit "nofile=$(ulimit -n)" --ulimit nproc=4096)
readonly policy=$build/toolchain/envs/cluster/etc/containers/policy.json

buildah() { command buildah --root "$work/storage" --runroot /var/lib/run --storage-driver overlay "$@"; }

# image NAME BUILDAH_BUILD_ARGUMENTS...
image() {
  buildah build --signature-policy "$policy" --pull=never "${limits[@]}" --tag "$1" "${@:2}"
  rm -f "$work/images/$1.tar"
  buildah push --signature-policy "$policy" --quiet "$1" "docker-archive:$work/images/$1.tar:localhost/$1:latest"
}

if [[ ! -d $work/debian ]]; then
  rm -rf "$work/draft"
  unshare --mount debootstrap --variant=minbase --include=ca-certificates,python3-venv bookworm \
    "$work/draft" >"$work/debootstrap.log"
  cp /etc/ssl/certs/ca-certificates.crt "$work/draft/etc/ssl/certs/"
  rm "$work"/draft/var/cache/apt/archives/*.deb
  mv "$work/draft" "$work/debian"
fi

image base --file "$here/base.Dockerfile" "$work/debian"
image qlinear --build-arg BASE_IMAGE=localhost/base --build-arg "CUDAARCHS=${CUDAARCHS:-shipped}" \
  "$here/../.."
image llama --file "$here/llama.Dockerfile" --build-context "llama=$build/toolchain/envs/llama" "$build/lib"
buildah rm --all >/dev/null
buildah rmi --prune >/dev/null
