# shellcheck shell=bash disable=SC2034
# What qlinear needs, by Debian 12's names. CUDA is optional, and is not installed for you.

readonly build_packages=(
  ccache cmake g++ ninja-build openssl pkg-config protobuf-compiler protobuf-compiler-grpc
  libabsl-dev libcli11-dev libcpp-httplib-dev libfmt-dev libgmock-dev libgrpc++-dev libgtest-dev
  libhwy-dev libjemalloc-dev libopenblas-dev libpcre2-dev libprotobuf-dev libspdlog-dev libssl-dev
  libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev
)
readonly python_packages=(libc-ares-dev libre2-dev python3-dev python3-venv zlib1g-dev)
readonly clang_packages=(clang-19 libclang-rt-19-dev)
readonly lint_packages=(clang-19 clang-format-19 clang-tidy-19 git shellcheck)

# From conda-forge.
readonly deploy_packages=(docker-compose=5 etcd=3.4 kubernetes-helm=4.2 kubernetes-server=1.34)

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so this assumes that you have: $*" >&2
    return
  fi
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}
