//! Where things are on a node.

use std::path::{Path, PathBuf};

use kubeturn_api::Component;

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
/// Kubespray keeps its own configuration here, and applies it again at each upgrade.
pub const KUBESPRAY_CONFIG: &str = "/etc/kubernetes/kubeadm-config.yaml";
pub const KUBELET: &str = "/var/lib/kubelet";
/// The one that kubeadm writes.
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// For a kubelet with no drop-in folder. It does not start without it, so it is kept out of
/// `/etc/kubernetes`, which people delete after `kubeadm reset`.
pub const KUBELET_DROP_INS: &str = "/etc/kubeturn/kubelet.conf.d";
/// For kubeadm's `--patches`.
pub const PATCHES: &str = "/etc/kubernetes/kubeturn/patches";
/// An empty file that `kubeadm reset` deletes, which is how a host knows that it has joined anew.
pub const MARKER: &str = "/var/lib/kubelet/.kubeturn";
/// The programs of an upgrade, by version. They are beside the agent, since `/var` may not allow a program to run.
pub const RELEASES: &str = "/opt/kubeturn/releases";
pub const UNITS: &str = "/etc/systemd/system";

/// The journal, earlier changes and etcd snapshots. Readable by root alone.
pub const STATE: &str = "/var/lib/kubeturn";
/// Gone after a boot, so that an order which was never started cannot start late.
pub const RUN: &str = "/run/kubeturn";

pub const CHANGE_UNIT: &str = "kubeturn-change.service";
pub const BOOT_UNIT: &str = "kubeturn-boot.service";

/// Distributions differ in where kubeadm and systemd are.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin";

/// How the name of a snapshot starts. That of an upgrade is not among the few that are kept in turn.
pub const SNAPSHOT: &str = "etcd-";
pub const UPGRADE_SNAPSHOT: &str = "upgrade-";

pub fn manifest(component: Component) -> PathBuf {
    Path::new(MANIFESTS).join(format!("{component}.yaml"))
}

/// What makes one of kubeturn's units start at boot.
pub fn boot_link(unit: &str) -> PathBuf {
    Path::new(UNITS).join("multi-user.target.wants").join(unit)
}

/// The kubelet's programs, by SHA-256.
pub fn downloads() -> PathBuf {
    Path::new(STATE).join("downloads")
}

pub fn snapshots() -> PathBuf {
    Path::new(STATE).join("snapshots")
}

pub fn snapshot(attempt: u64) -> PathBuf {
    snapshots().join(format!("{SNAPSHOT}{attempt}.db"))
}

pub fn inbox() -> PathBuf {
    Path::new(RUN).join("order.json")
}

/// The transient unit that runs a read-only order, one at a time, and the files through which it talks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadOnlyUnit {
    Controller,
    /// The orders of `kubeturn plan` have their own, so that they and the controller's do not displace each other.
    Preview,
}

impl ReadOnlyUnit {
    pub fn of(is_preview: bool) -> Self {
        if is_preview { Self::Preview } else { Self::Controller }
    }

    /// Every release uses these names, so that one stops the unit that another has left running.
    fn name(self) -> &'static str {
        match self {
            Self::Controller => "errand",
            Self::Preview => "preview",
        }
    }

    pub fn service(self) -> String {
        format!("kubeturn-{}.service", self.name())
    }

    pub fn order(self) -> PathBuf {
        Path::new(RUN).join(format!("{}.json", self.name()))
    }

    pub fn report(self) -> PathBuf {
        Path::new(RUN).join(format!("{}-report.json", self.name()))
    }

    pub fn attempt(self) -> PathBuf {
        Path::new(RUN).join(format!("{}-attempt", self.name()))
    }
}
