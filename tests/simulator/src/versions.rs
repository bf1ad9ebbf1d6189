//! The versions that a machine runs, and what an order makes of them.

use std::collections::BTreeSet;

use kubeturn_api::{CampaignTask, Component, Order, Task, UpgradePhase, UpgradeTask, Version};

use crate::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    /// Of a control-plane host's static pods.
    pub images: Version,
    /// The version that those behave as, if that is another.
    pub emulated: Option<Version>,
    /// `None` in a scenario that does not look at it.
    pub kubelet: Option<Version>,
}

impl Default for Versions {
    fn default() -> Self {
        Self { images: Version::new(1, 33, 0), emulated: None, kubelet: None }
    }
}

impl Versions {
    #[must_use]
    pub(crate) fn after(mut self, order: &Order) -> Self {
        if order.task == Task::Renew {
            return self;
        }
        // kubeturn owns what the trial has changed, so any order without the trial gives that back.
        self.images = self.emulated.take().unwrap_or(self.images);
        let Some(upgrade) = &order.upgrade else { return self };
        let to = upgrade.to.version;
        if order.worker.is_none() && upgrade.changes_control_plane() {
            match upgrade.phase {
                UpgradePhase::Trial | UpgradePhase::Hold => (self.images, self.emulated) = (to, Some(upgrade.from)),
                UpgradePhase::Check | UpgradePhase::Return => {}
                _ => self.images = self.images.max(to),
            }
        }
        if upgrade.phase == UpgradePhase::Kubelets && order.task != Task::Undo {
            self.kubelet = self.kubelet.map(|own| own.max(to));
        }
        self
    }

    pub(crate) fn restarts(self, order: &Order) -> BTreeSet<Component> {
        let (next, mut restarts) = (self.after(order), BTreeSet::new());
        if (next.images, next.emulated) != (self.images, self.emulated) {
            restarts.extend([Component::ApiServer, Component::ControllerManager, Component::Scheduler]);
        }
        if next.kubelet != self.kubelet {
            restarts.insert(Component::Kubelet);
        }
        if order.worker.is_none() && next.kubelet.map(Version::series) != self.kubelet.map(Version::series) {
            restarts.extend(Component::ALL);
        }
        restarts
    }

    /// As a Node has it.
    pub(crate) fn kubelet_text(self) -> String {
        self.kubelet.map(|version| version.to_string()).unwrap_or_default()
    }
}

impl Cluster {
    /// Each machine's: the control plane, then the workers.
    pub fn versions(&self) -> impl Iterator<Item = Versions> {
        self.hosts.iter().map(|host| host.versions).chain(self.workers.values().map(|worker| worker.versions))
    }

    /// From here on the kubelets and `kubeadm-config` tell their version.
    pub fn tell_versions(&mut self) {
        let version = Versions::default().images;
        let workers = self.workers.values_mut().map(|worker| &mut worker.versions);
        for versions in self.hosts.iter_mut().map(|host| &mut host.versions).chain(workers) {
            versions.kubelet = Some(version);
        }
        self.store_version(version);
    }

    /// In `kubeadm-config`, as `kubeadm upgrade apply` does.
    pub fn store_version(&mut self, version: Version) {
        self.api.edit_kubeadm_config(|config| config["kubernetesVersion"] = version.to_string().into());
    }

    pub(crate) fn run_upgrade_task(&mut self, order: &Order) {
        let task = order.keys.as_ref().and_then(|keys| keys.task.as_ref());
        if let (Some(CampaignTask::Upgrade(UpgradeTask::Publish)), Some(upgrade)) = (task, &order.upgrade) {
            self.store_version(upgrade.to.version);
        }
    }
}
