# shellcheck shell=bash
# Builds the Debian file systems that the nodes and the load balancer run from.

# bootstrap FOLDER OPTIONS...: in its own mount namespace, so that a killed build leaves nothing mounted.
bootstrap() {
  unshare --mount mmdebstrap "${@:2}" "$DEBIAN_SUITE" "$1" </dev/null >"$LAB/mmdebstrap.log" 2>&1 ||
    die "could not build $1: see $LAB/mmdebstrap.log"
}

build_node_root() {
  say "building the node root file system"
  local unit units=$1/etc/systemd/system
  local packages=(systemd systemd-sysv dbus containerd runc crun containernetworking-plugins iptables nftables
    iproute2 conntrack procps mount ca-certificates curl openssl etcd-server etcd-client busybox-static libnss-myhostname)
  bootstrap "$1" --variant=minbase --dpkgopt=force-unsafe-io --include="${packages[*]}"
  # Most of these would act on the kernel or the disks, which are the host's.
  for unit in {etcd,console-getty,getty-static}.service systemd-{sysctl,binfmt,modules-load,remount-fs,random-seed,pstore}.service \
    {apt-daily,apt-daily-upgrade,fstrim,dpkg-db-backup}.timer proc-sys-fs-binfmt_misc.automount sys-kernel-{debug,tracing}.mount; do
    ln -sf /dev/null "$units/$unit"
  done
  ln -s /etc/systemd/system/kubelet.service "$units/multi-user.target.wants/"
}

# Only unpacked: installing the package would start a service on the host.
build_haproxy_root() {
  say "unpacking HAProxy"
  bootstrap "$1" --variant=extract --include=haproxy
}
