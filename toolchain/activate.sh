# shellcheck shell=bash
# For a script that has set `root`: puts the pinned tools on the PATH, and lets it install them.

readonly toolchain=${root:?}/build/toolchain
export PATH=$toolchain/bin:$PATH
# Lets checkouts share their cached objects.
export CCACHE_BASEDIR=$root CCACHE_COMPILERCHECK='%compiler% --version'

# need GROUP...: see install.py.
need() {
  local installer=$toolchain/envs/installer requirements=$root/toolchain/requirements.txt
  if ! cmp --silent "$requirements" "$installer/requirements.txt"; then
    python3 -m venv --clear "$installer"
    "$installer/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$installer/"
  fi
  "$installer/bin/python" "$root/toolchain/install.py" "$@"
}
