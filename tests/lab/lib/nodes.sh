# shellcheck shell=bash
# Creates nodes, powers them on and off and runs commands inside them.

nodes() { [[ ! -d $STATE/nodes ]] || ls "$STATE/nodes"; }

need_node() {
  need_cluster
  [[ -e $STATE/nodes/$1/address ]] || die "cluster '$NAME' has no node '$1'"
}

# The PID file names the `unshare` that waits for the node's systemd.
keeper_pid() { pid_in_namespace "$STATE/nodes/$1/pid" "$NAME-$1"; }
running() { keeper_pid "$1" >/dev/null; }

init_pid() {
  local keeper
  keeper=$(keeper_pid "$1") && pgrep -o -P "$keeper"
}

exec_in_node() {
  local pid
  # Tests poll through this, and the search in `init_pid` reads every process of the machine.
  pid=$(pid_in_namespace "$STATE/nodes/$1/init" "$NAME-$1") || pid=$(init_pid "$1") || die "node '$1' is off"
  exec nsenter -t "$pid" -a -r -w env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root "${@:2}"
}

in_node() (exec_in_node "$@")

create_node() {
  local dir=$STATE/nodes/$1
  [[ $1 =~ ^[a-z][a-z0-9-]{0,14}$ && ! $1 =~ ^(hub|br0|lo)$ ]] || die "'$1' cannot name a node"
  if [[ ! $2 =~ ^"$NET".([1-9][0-9]{0,2})$ ]] || ((BASH_REMATCH[1] < 2 || BASH_REMATCH[1] > 254)); then
    die "a new node needs an address from $NET.2 to $NET.254"
  fi
  ! grep -qsxF "$2" "$STATE"/nodes/*/address || die "another node has the address $2"
  [[ ! -e /run/netns/$NAME-$1 ]] || die "the network namespace $NAME-$1 is taken"
  mkdir -p "$dir"/{upper,work,root,var-lib}
  echo "$2" >"$dir/address"
  cp -r --no-preserve=mode "$HERE/node/." "$dir/upper/"
  if [[ -n ${LAB_CONTAINERD:-} ]]; then install -D -t "$dir/upper/usr/bin" "$LAB_CONTAINERD"/*; fi
  echo "$K8S" >"$dir/version"
  mkdir -p "$dir/upper/usr/bin"
  ln -s /opt/k8s/{kubeadm,kubelet,kubectl} "$dir/upper/usr/bin/"
  if [[ -e $STATE/thrifty ]]; then make_thrifty "$dir"; fi
  shape_disk "$dir/upper"
  connect "$1" "$2"
  seed_store "$1"
}

# `boot-node` does the rest. crun starts a container with far less CPU than runc.
make_thrifty() {
  touch "$1/thrifty"
  cat "$HERE/crun.toml" >>"$1/upper/etc/containerd/config.toml"
  # With one thread, Go's runtime does not spin in search of work. Services and containers each get the variables.
  mkdir -p "$1/upper/etc/systemd/system.conf.d"
  printf '[Manager]\nDefaultEnvironment=GOMAXPROCS=1 GOGC=200\n' >"$1/upper/etc/systemd/system.conf.d/thrifty.conf"
  # containerd drops these two limits from its own base spec, but not from one that it is given.
  chroot "$LAB/node-root" ctr oci spec |
    jq 'del(.process.rlimits, .process.noNewPrivileges) | .process.env = ["GOMAXPROCS=1", "GOGC=200"]' \
      >"$1/upper/etc/containerd/base-spec.json"
}

boot() {
  local node=$1 dir=$STATE/nodes/$1 new=
  [[ ! -e $dir/version ]] || use_version "$(<"$dir/version")"
  prepare
  if [[ ! -e $dir/address ]]; then
    create_node "$node" "${2:-}"
    new=yes
  fi
  if ! running "$node"; then
    rm -f "$dir/init"
    remove_cgroups "$node"
    create_cgroups "$node"
    detach "$dir/boot.log" "$HERE/boot-node" "$NAME-$node" "$node" "$dir" "$LAB/node-root" "$TOOLS"
    echo $! >"$dir/pid"
    wait_for 120 boot_is_over "$node" $!
    running "$node" || die "$node did not boot: $(tail -n 1 "$dir/boot.log")"
    init_pid "$node" >"$dir/init"
  fi
  import_new "$node" "$TOOLS"/images/*.tar
  if [[ -n $new ]]; then
    locked store save_store "$node"
    shorten_hostname_label "$node"
  fi
  import_new "$node" "$STATE"/images/*.tar
  import_releases "$node"
}

boot_is_over() {
  local pid
  ended "$2" && return
  # Until the node has switched roots, its `systemctl` and /run are the host's.
  pid=$(init_pid "$1") && grep -qx systemd "/proc/$pid/comm" && in_node "$1" systemctl is-active containerd
}

halt() {
  local keeper init
  if keeper=$(keeper_pid "$1"); then
    # The kernel ends every process in a PID namespace, but only after its first has gone. None may see that happen.
    stop_processes "$1"
    init=$(init_pid "$1") || init=$keeper
    kill -9 "$init" 2>/dev/null || true
    wait_for 60 ended "$keeper"
  fi
  rm -f "$STATE/nodes/$1"/{pid,init}
  remove_cgroups "$1"
}

wipe() {
  halt "$1"
  disconnect "$1" "$(<"$STATE/nodes/$1/address")"
  rm -rf --one-file-system "$STATE/nodes/$1"
}

# install_programs NODE VERSION PROGRAM...: by a rename, as a package manager does, so what runs is left alone.
install_programs() {
  local program
  for program in "${@:3}"; do
    [[ $program =~ ^kube(adm|let|ctl)$ ]] || die "the programs are kubeadm, kubelet and kubectl, not '$program'"
  done
  running "$1" || die "node '$1' is off"
  use_version "$2"
  prepare
  import_new "$1" "$TOOLS"/images/*.tar
  # kubeadm upgrade's health check runs its own version's pause image, on whichever node the scheduler picks.
  mkdir -p "$STATE/images"
  ln -sf "$TOOLS/images/pause.tar" "$STATE/images/pause-$K8S.tar"
  import_everywhere "$STATE/images/pause-$K8S.tar"
  for program in "${@:3}"; do
    in_node "$1" sh -ec "cd /usr/bin; cat >.$program; chmod 755 .$program; mv .$program $program" <"$TOOLS/bin/$program"
  done
}
