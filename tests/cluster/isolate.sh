#!/usr/bin/env bash
# usage: isolate.sh FOLDER COMMAND...
# Runs the command in namespaces of its own, where a kubelet can change nothing but FOLDER/node.
set -euo pipefail

readonly state=$1/node
cgroup_mounts() { findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS; }

# Prints a new cgroup below the caller's, in each hierarchy.
add_cgroups() {
  local target type options controllers path
  while read -r target type options; do
    while IFS=: read -r _ controllers path; do
      [[ $type == cgroup2 && -z $controllers || $type == cgroup && ,$options, == *,$controllers,* ]] || continue
      local group=$target$path/qlinear-$$
      mkdir "$group" && echo "$group"
      [[ $controllers != cpuset ]] || for set in cpus mems; do cat "$group/../cpuset.$set" >"$group/cpuset.$set"; done
    done </proc/self/cgroup
  done < <(cgroup_mounts)
}

enter() {
  rm -rf "$state"
  mapfile -t groups < <(add_cgroups)
  trap 'find "${groups[@]}" -depth -type d -delete; rm -rf "$state/lib"' EXIT
  (
    for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    exec unshare --cgroup --ipc --mount-proc --net --pid --uts --kill-child "$0" "$@"
  )
}

isolate_files() {
  local mounts target type options setting
  mounts=$(cgroup_mounts)
  mount --no-mtab -t tmpfs none /run
  umount --recursive --lazy /sys
  mount -t sysfs none /sys
  mount -t tmpfs none /sys/fs/cgroup
  while read -r target type options; do
    mount --mkdir -t "$type" -o "$options" none "$target"
  done <<<"$mounts"

  mkdir -p "$state"/{lib,log} /run/etc/{upper,work}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work none /etc
  mount --bind "$state/lib" /var/lib
  mount --bind "$state/log" /var/log

  # These belong to the whole machine, and the kubelet would set them.
  for target in /proc/sys/{kernel,vm}; do mount --bind -o ro "$target" "$target"; done
  for setting in kernel/{panic,panic_on_oops,keys/root_max{bytes,keys}} vm/{overcommit_memory,panic_on_oom}; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /
}

if (($$ != 1)); then
  enter "$@"
else
  isolate_files
  # This shell stays, to reap the containers' orphans.
  QLINEAR_ISOLATED=$1 "${@:2}"
  exit
fi
