# shellcheck shell=bash disable=SC2034 # the other files use these
# Settings, pinned versions and the layout of the lab's folder.

if ((EUID == 0)); then
  LAB=${LAB_DIR:-/var/tmp/kubeadm-lab}
else
  LAB=${LAB_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/kubeadm-lab}
fi
LAB=$(readlink -m "$LAB")
[[ $LAB =~ ^[^,:[:space:]]+$ ]] || die "LAB_DIR cannot hold a comma, colon or space, since it goes into mount options"

NAME=${LAB_NAME:-lab}
[[ $NAME =~ ^[[:alnum:]][[:alnum:]_.-]*$ ]] || die "LAB_NAME may hold only letters, digits, '_', '.' and '-'"
STATE=$LAB/clusters/$NAME
HUB=$NAME-hub
NET=10.77.0

use_version() {
  [[ $1 =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || die "'$1' is not a full Kubernetes version such as 1.34.3"
  K8S=$1
  TOOLS=$LAB/k8s-$K8S
}
{ read -r K8S <"$STATE/version"; } 2>/dev/null || K8S=1.34.3
use_version "${LAB_K8S:-$K8S}"

HELM_VERSION=4.2.0
ACTIONLINT_VERSION=1.7.12
# The newest on conda-forge.
COREDNS_VERSION=1.8.4
# Trixie has etcd 3.5.16; kubeadm's probes need at least 3.5.11.
DEBIAN_SUITE=trixie
ETCD_TAG=3.5.16-0
