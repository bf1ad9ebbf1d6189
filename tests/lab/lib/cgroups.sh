# shellcheck shell=bash
# Gives each node a cgroup tree of its own, listed in its `cgroups` file.

CGROUPS=/sys/fs/cgroup
V2_PARENT=$CGROUPS/kubeadm-lab

cgroup_v2() { [[ -e $CGROUPS/cgroup.controllers ]]; }

create_cgroups() {
  if cgroup_v2; then locked cgroups create_v2_cgroup "$1"; else create_v1_cgroups "$1"; fi
}

# Below the caller's own cgroups, so that the caller's limits still hold.
create_v1_cgroups() {
  local controllers path parent cgroup
  while IFS=: read -r _ controllers path; do
    parent=$CGROUPS/${controllers#name=}
    [[ -n $controllers ]] || parent=$CGROUPS/unified
    [[ -d $parent ]] || continue
    # In a container the mount may already start at the caller's cgroup.
    [[ ! -d $parent$path ]] || parent+=${path%/}
    cgroup=$parent/$NAME-$1
    echo "$cgroup"
    mkdir -p "$cgroup"
    if [[ $controllers == *cpuset* ]]; then
      cat "$parent/cpuset.cpus" >"$cgroup/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$cgroup/cpuset.mems"
    fi
  done </proc/self/cgroup >"$STATE/nodes/$1/cgroups"
}

# A v2 cgroup that holds processes cannot pass controllers on, which rules out the caller's. Only the root can.
create_v2_cgroup() {
  local controller
  echo "$V2_PARENT/$NAME-$1" >"$STATE/nodes/$1/cgroups"
  mkdir -p "$V2_PARENT" || die "$CGROUPS is not writable"
  for controller in cpu cpuset memory pids; do
    if [[ " $(<"$CGROUPS/cgroup.subtree_control") " != *" $controller "* ]]; then
      { echo "+$controller" >"$CGROUPS/cgroup.subtree_control"; } 2>/dev/null ||
        die "cannot enable the $controller controller in $CGROUPS/cgroup.subtree_control"
      echo "$controller" >>"$LAB/borrowed-controllers"
    fi
    echo "+$controller" >"$V2_PARENT/cgroup.subtree_control"
  done
  mkdir -p "$V2_PARENT/$NAME-$1"
}

# Sixteen times the weight of any other node, until it is halted.
favour() {
  local cgroup
  while read -r cgroup; do
    [[ ! -e $cgroup/cpu.shares ]] || echo 16384 >"$cgroup/cpu.shares"
    [[ ! -e $cgroup/cpu.weight ]] || echo 1600 >"$cgroup/cpu.weight"
  done <"$STATE/nodes/$1/cgroups"
}

# Some may end meanwhile.
stop_processes() {
  local cgroup pids
  read -r cgroup <"$STATE/nodes/$1/cgroups"
  mapfile -t pids < <(find "$cgroup" -name cgroup.procs -exec cat {} + 2>/dev/null)
  kill -STOP "${pids[@]}" 2>/dev/null || true
}

remove_cgroups() {
  local cgroup
  [[ -e $STATE/nodes/$1/cgroups ]] || return 0
  while read -r cgroup; do wait_for 10 remove_cgroup_tree "$cgroup"; done <"$STATE/nodes/$1/cgroups"
  if cgroup_v2; then locked cgroups release_v2_parent; fi
}

remove_cgroup_tree() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

# The last node to stop turns off what the lab turned on. The kernel refuses if someone else has come to use it.
release_v2_parent() {
  local controller
  rmdir "$V2_PARENT" 2>/dev/null && [[ -e $LAB/borrowed-controllers ]] || return 0
  while read -r controller; do
    { echo "-$controller" >"$CGROUPS/cgroup.subtree_control"; } 2>/dev/null || true
  done <"$LAB/borrowed-controllers"
  rm "$LAB/borrowed-controllers"
}
