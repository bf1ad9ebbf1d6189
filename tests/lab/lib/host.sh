# shellcheck shell=bash
# What the lab needs from the machine that it runs on.

need_root() { ((EUID == 0)) || die "this needs root: run it with sudo"; }

need_lab_folder() {
  # Tests poll through here, so it starts no program that it can do without.
  [[ $OSTYPE == linux* && $HOSTTYPE == x86_64 ]] || die "only Linux on x86_64 is supported"
  [[ -d $LAB ]] || mkdir -p "$LAB"
  # The default lies where anyone can create it, and programs are run from it.
  [[ -O $LAB ]] || die "$LAB belongs to another user: set LAB_DIR"
}

# need_packages PROGRAM_OR_FILE=DEBIAN_PACKAGE...: none of these may bring a service with it.
need_packages() {
  local pair missing=()
  for pair; do
    [[ $pair == /* && -e ${pair%=*} ]] || command -v "${pair%=*}" >/dev/null || missing+=("${pair#*=}")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then die "install these packages first: ${missing[*]}"; fi
  say "installing ${missing[*]}"
  { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"; } </dev/null >"$LAB/apt.log" 2>&1 ||
    die "could not install ${missing[*]}: see $LAB/apt.log"
}

prepare() {
  umask 022
  need_lab_folder
  locked prepare need_packages python3=python3 ip=iproute2 pgrep=procps jq=jq mmdebstrap=mmdebstrap \
    /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring
  need_tools kubeadm kubelet kubectl kube-apiserver kube-controller-manager kube-scheduler kube-proxy helm coredns
  build_once "$LAB/node-root" build_node_root
  build_once "$LAB/haproxy" build_haproxy_root
  build_once "$TOOLS/images" build_images
}

# build_once FOLDER FUNCTION: an interrupted build leaves no mark, so the next run starts it again.
build_once() { [[ -e $1/.done ]] || locked prepare build_afresh "$@"; }

build_afresh() {
  [[ ! -e $1/.done ]] || return 0
  rm -rf --one-file-system "$1"
  "$2" "$1"
  touch "$1/.done"
}
