# shellcheck shell=bash
# Builds container images and gets them onto the nodes.

build_images() {
  say "building the control-plane images"
  local component pause
  mkdir -p "$1"
  for component in kube-apiserver kube-controller-manager kube-scheduler; do
    pack "$1/$component.tar" --tag "registry.k8s.io/$component:v$K8S" "$TOOLS/bin/$component"
  done
  pack "$1/kube-proxy.tar" --tag "registry.k8s.io/kube-proxy:v$K8S" --net-tools "$TOOLS/bin/kube-proxy"
  pack "$1/etcd.tar" --tag "registry.k8s.io/etcd:$ETCD_TAG" "$LAB/node-root/usr/bin/etcd" "$LAB/node-root/usr/bin/etcdctl"
  pack "$1/coredns.tar" --tag "registry.k8s.io/coredns/coredns:v$COREDNS_VERSION" "$TOOLS/bin/coredns"
  pause=$("$TOOLS/bin/kubeadm" config images list --kubernetes-version "v$K8S" | grep /pause:)
  # kubeadm upgrade's health check runs the pause image with -v and expects it to exit.
  # shellcheck disable=SC2016 # the container's shell expands it
  pack "$1/pause.tar" --tag "$pause" --tag lab.local/busybox:1 --shell --entrypoint /bin/sh --entrypoint=-c \
    --entrypoint '[ "$0" != -v ] || exit 0; trap "exit 0" TERM INT; sleep 2147483647 & wait'
}

pack() { python3 "$HERE/image.py" --root "$LAB/node-root" --out "$@"; }

# The archive is kept, so that a node which is off or does not exist yet gets it when it boots.
load() {
  local binary archive=$STATE/images/${1//\//%}.tar
  for binary in "${@:2}"; do [[ -f $binary ]] || die "no such file: $binary"; done
  mkdir -p "$STATE/images"
  python3 "$HERE/image.py" --root / --out "$archive.$$" --tag "$1" "${@:2}"
  mv "$archive.$$" "$archive"
  import_everywhere "$archive"
}

import_everywhere() {
  local node
  for node in $(nodes); do
    if running "$node"; then import_new "$node" "$1"; fi
  done
}

# import_new NODE ARCHIVE...: skips those that the node already has.
import_new() {
  local archive mark
  mkdir -p "$STATE/nodes/$1/imported"
  for archive in "${@:2}"; do
    mark=$STATE/nodes/$1/imported/$K8S-${archive##*/}
    [[ $archive -nt $mark ]] || continue
    in_node "$1" ctr -n k8s.io images import - <"$archive" >/dev/null
    touch -r "$archive" "$mark"
  done
}

# Importing Kubernetes' images takes most of a first boot. So one node does it, and later ones start from its store.
seed_store() {
  [[ -e $TOOLS/images/store/.done ]] || return 0
  link_store "$TOOLS/images/store" "$STATE/nodes/$1"
}

save_store() {
  local store=$TOOLS/images/store
  [[ ! -e $store/.done ]] || return 0
  rm -rf "$store"
  in_node "$1" systemctl stop containerd
  link_store "$STATE/nodes/$1" "$store"
  touch "$store/.done"
  in_node "$1" systemctl start containerd
}

# Layers never change, so hard links can share them. The databases do change.
link_store() {
  mkdir -p "$2/var-lib"
  cp -a "$1/imported" "$2/"
  cp -al "$1/var-lib/containerd" "$2/var-lib/"
  (cd "$1" && find var-lib/containerd -maxdepth 2 -name '*.db' -exec cp -a --remove-destination --parents -t "$2" {} +)
}
