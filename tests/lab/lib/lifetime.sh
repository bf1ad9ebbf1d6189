# shellcheck shell=bash
# Starts a cluster and makes sure that it goes away again.

need_cluster() {
  need_root
  [[ -d $STATE ]] || die "there is no cluster '$NAME': run 'lab up'"
  need_lab_folder
}

up() {
  local planes=${1:-3} workers=${2:-1} owner=
  [[ $planes =~ ^[1-$MAX_CONTROL_PLANES]$ ]] || die "a cluster has 1 to $MAX_CONTROL_PLANES control-plane nodes"
  [[ $workers =~ ^[1-9]?[0-9]$ ]] || die "a cluster has 0 to 99 workers"
  check_shape "$planes"
  if [[ -n ${LAB_OWNER:-} ]]; then
    owner=$(identity "${LAB_OWNER//[^0-9]/x}") || die "LAB_OWNER=$LAB_OWNER is not a running process"
  fi
  prepare
  mkdir -p "$LAB/clusters"
  if [[ -e /run/netns/$HUB ]] || ! mkdir -m 700 "$STATE" 2>/dev/null; then
    die "cluster '$NAME' exists: run 'lab down' first, or set LAB_NAME"
  fi

  # Disowning keeps bash from reporting the job that `down` kills.
  trap 'disown -a; down' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
  LAB_DIR=$LAB detach "$STATE/watcher.log" "$HERE/lab" watch_over "$(identity $$)" "$owner"
  echo "$K8S" >"$STATE/version"
  echo "$SHAPE" >"$STATE/shape"
  [[ -z ${LAB_THRIFTY:-} ]] || touch "$STATE/thrifty"

  # In a process group of its own, so that `down` can stop all of it before removing what it makes.
  set -m
  (
    set +m
    builder=$BASHPID
    identity "$builder" >"$STATE/builder"
    build_cluster "$planes" "$workers"
  ) </dev/null &
  set +m
  if ! wait $! 2>/dev/null; then
    kill -9 -- "-$!" 2>/dev/null || true
    die "cluster '$NAME' did not come up"
  fi
  touch "$STATE/ready"
  trap - EXIT
  say "ready"
}

# watch_over UP OWNER: covers what a trap cannot, such as kill -9 of `up` or of the owner, which may be empty.
watch_over() {
  # An open folder keeps its inode, so a later cluster of the same name is never taken for this one.
  exec 8<"$STATE"
  while [[ $STATE -ef /dev/fd/8 ]]; do
    if [[ -n $2 ]] && ! alive "$2"; then
      take_down
    elif ! alive "$1" && [[ ! -e $STATE/ready ]]; then
      take_down
    elif [[ -z $2 && -e $STATE/ready ]]; then
      return
    else
      sleep 2
    fi
  done
}

down() {
  { exec 8<"$STATE"; } 2>/dev/null || return 0
  take_down
}

# Removes the cluster whose folder is open as descriptor 8.
take_down() {
  local node builder
  trap '' HUP INT TERM PIPE
  # The watcher, a trap and the user may all get here at once.
  flock 8
  [[ $STATE -ef /dev/fd/8 ]] || return 0
  need_lab_folder

  if builder=$(cat "$STATE/builder" 2>/dev/null) && [[ -n $builder ]] && alive "$builder"; then
    kill -9 -- "-${builder%:*}" 2>/dev/null || true
    wait_for 10 ended "${builder%:*}"
  fi
  for node in $(nodes); do
    halt "$node"
    delete_namespace "$NAME-$node"
  done
  stop_network
  rm -rf --one-file-system "$STATE"
}
