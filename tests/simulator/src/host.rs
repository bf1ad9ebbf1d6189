//! A control-plane machine and the agent's unit on it, which needs no API.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{
    Certificate, CertificateKind, Component, Difference, EtcdView, Findings, Keyring, Order, Outcome, RehearsalInputs,
    Report, Settings, Task,
};
use kubeturn_core::revision::short_hash;
use kubeturn_core::rollout::etcd_objection;

use crate::authority::YEAR;
use crate::cluster::time;
use crate::relay::Mailbox;
use crate::{Keys, Material, Secrets, Versions, authority, specs};

pub(crate) const RESTART_TAKES: i64 = 10;
const RECOVERY_TAKES: i64 = 90;

/// How a host takes the [bad](specs::BAD) value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A guard refuses it, unless some risk is accepted. It does no harm.
    Guarded,
    FailsRehearsal,
    Crashes,
    /// It crashes, and the host stays unhealthy for a while after the restore.
    RestoreFails,
    /// The host verifies it, but the rest of the cluster cannot reach the API server.
    Unreachable,
}

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is another thing that a scenario can set")]
pub struct Host {
    pub name: String,
    pub zone: String,
    /// Outside a change.
    pub versions: Versions,
    pub flaw: Option<Flaw>,
    pub fails_on_new_version: bool,
    /// What its processes run, outside a change.
    pub runs: Settings,
    /// Down until a change restarts them.
    pub broken: BTreeSet<Component>,
    /// Its kubelet has yet to probe these.
    pub unprobed: BTreeSet<Component>,
    /// Their manifests have lost what the revision names.
    pub edited: BTreeSet<Component>,
    /// A person has taken its last change back.
    pub is_taken_back: bool,
    /// When `kubeadm upgrade` last began, and whether it is still running.
    pub upgrade: Option<(i64, bool)>,
    /// When its leaves and its CA expire, in seconds on the simulation's clock.
    pub leaves_end: i64,
    pub ca_ends: i64,
    pub keys: Keys,
    /// Outside a change.
    pub material: Material,
    /// So it cannot run a stand-in.
    pub lacks_nft: bool,
    pub(crate) is_up: bool,
    pub(crate) boots: u32,
    /// Every revision that it has committed.
    pub(crate) committed: Vec<Settings>,
    pub(crate) mailbox: Mailbox,
    open: Option<Change>,
}

#[derive(Clone)]
struct Change {
    order: Rc<Order>,
    restarts: BTreeSet<Component>,
    keyring: Keyring,
    material: Material,
    /// Why it is being undone.
    undo: Option<Outcome>,
    due: i64,
}

impl Host {
    pub(crate) fn new(name: String) -> Self {
        Self {
            name,
            zone: String::new(),
            versions: Versions::default(),
            flaw: None,
            fails_on_new_version: false,
            runs: Settings::default(),
            broken: BTreeSet::new(),
            unprobed: BTreeSet::new(),
            edited: BTreeSet::new(),
            is_taken_back: false,
            upgrade: None,
            leaves_end: YEAR,
            ca_ends: 10 * YEAR,
            keys: Keys::default(),
            material: Material::default(),
            lacks_nft: false,
            is_up: true,
            boots: 0,
            committed: Vec::new(),
            mailbox: Mailbox::default(),
            open: None,
        }
    }

    pub fn is_in_mid_change(&self) -> bool {
        self.open.is_some()
    }

    /// A new API server takes requests before it has been verified.
    pub(crate) fn keyring(&self) -> &Keyring {
        self.open.as_ref().filter(|change| change.undo.is_none()).map_or(&self.keys.keyring, |change| &change.keyring)
    }

    /// Likewise.
    pub(crate) fn material_now(&self) -> &Material {
        self.open.as_ref().filter(|change| change.undo.is_none()).map_or(&self.material, |change| &change.material)
    }

    pub(crate) fn has_work(&self) -> bool {
        self.open.is_some() || self.mailbox.inbox.is_some()
    }

    pub(crate) fn flaw_with(&self, settings: &Settings) -> Option<Flaw> {
        self.flaw.filter(|_| specs::is_bad(settings))
    }

    pub(crate) fn is_healthy(&self, component: Component) -> bool {
        let restarting = self.open.as_ref().is_some_and(|change| change.restarts.contains(&component));
        let unreachable = component == Component::ApiServer && self.flaw_with(&self.runs) == Some(Flaw::Unreachable);
        self.is_up && !restarting && !unreachable && !self.broken.contains(&component)
    }

    /// The unit was killed or the power cut: whoever finds the open change undoes it.
    pub(crate) fn interrupt(&mut self, now: i64) {
        if let Some(change) = &mut self.open {
            change.undo.get_or_insert(Outcome::Interrupted);
            change.due = change.due.max(now + RESTART_TAKES);
        }
    }

    /// `servers` are the hosts whose API server is running.
    pub(crate) fn run_read_only(
        &self,
        order: &Order,
        etcd: Option<&EtcdView>,
        secrets: &mut Secrets,
        servers: &[String],
    ) -> Report {
        let report = |outcome, message: &str| Report {
            keys: self.keys.report(order).map(Box::new),
            rotation: self.material.report(order).map(Box::new),
            ..Report::new(order.attempt, outcome, message)
        };
        let answer = Report {
            etcd: etcd.cloned(),
            certificates: self.certificates(),
            authorities: authority::reported(self.ca_ends),
            ..report(Outcome::Succeeded, "")
        };
        match self.flaw_with(&order.settings) {
            _ if order.task == Task::Inspect => {
                Report { findings: order.compare.as_ref().map(|_| self.findings(order)), ..answer }
            }
            _ if self.open.is_some() && !self.restore_failed() => {
                report(Outcome::Deferred, "an earlier change is still running")
            }
            _ if order.task == Task::Campaign => {
                match (self.keys.run_task(order, secrets, servers), self.material.run_task(order, servers)) {
                    (Ok(keys), Ok(rotation)) => {
                        Report { keys: Some(keys.into()), rotation: rotation.map(Box::new), ..answer }
                    }
                    (Err(why), _) | (_, Err(why)) => report(Outcome::HostUnfit, &why),
                }
            }
            _ if self.keys.is_hand_made && order.settings.secrets_encryption.is_some() => {
                report(Outcome::Refused, "the flag names another file")
            }
            Some(Flaw::Guarded) if order.accept_risks.is_empty() => report(Outcome::Refused, "apiServer.v is risky."),
            Some(Flaw::FailsRehearsal) if !order.shares_rehearsal => {
                report(Outcome::RehearsalFailed, "invalid argument for --v")
            }
            _ => match self.material.after(order).and_then(|_| self.keys.wanted(order, secrets)) {
                Ok(keyring) => {
                    let (restarts, changes) = (self.restarts(order, &keyring), self.changes(order));
                    let no_stand_in = (order.stand_in && self.lacks_nft).then(|| "nft is not installed".into());
                    Report { restarts, changes, inputs: Some(self.inputs(order)), no_stand_in, ..answer }
                }
                Err(why) => report(Outcome::Deferred, &why),
            },
        }
    }

    /// Returns the task, if this step began to restart something.
    pub(crate) fn step(&mut self, now: i64, etcd: &EtcdView, secrets: &Secrets) -> Option<Task> {
        match self.mailbox.waiting_order(now) {
            Some(order) if self.open.is_none() || self.restore_failed() => {
                return self.begin(order, now, etcd, secrets);
            }
            _ => {
                if let Some(change) = self.open.take_if(|change| change.due <= now) {
                    self.advance(change, now, etcd);
                }
            }
        }
        None
    }

    /// A host on which only the rehearsal fails has a file that the others lack.
    fn inputs(&self, order: &Order) -> RehearsalInputs {
        let differs = self.flaw_with(&order.settings) == Some(Flaw::FailsRehearsal);
        let hash = short_hash(format!("{:?} {differs}", order.settings).as_bytes());
        RehearsalInputs { hash, is_rehearsed: !order.shares_rehearsal }
    }

    fn findings(&self, order: &Order) -> Findings {
        let is_upgrading = self.upgrade.is_some_and(|(_, is_running)| is_running);
        let drift = self.edited.iter().map(|c| Difference::new(&format!("{}.v", c.section()), "good", "unset"));
        let keys = order.keys.iter().filter(|keys| keys.keyring != self.keys.keyring);
        let drift = drift.chain(keys.map(|_| Difference::new("secretsEncryption", "one keyring", "another")));
        Findings {
            drift: drift.filter(|_| !is_upgrading).collect(),
            is_upgrading,
            last_upgrade: self.upgrade.map(|(began, _)| Time(time(began))),
            is_new: self.committed.is_empty(),
            is_taken_back: self.is_taken_back && !self.edited.is_empty(),
            ..Findings::default()
        }
    }

    /// Stands for the kubelet's hashes of its static pods.
    pub(crate) fn static_pods(&self) -> Vec<String> {
        vec![format!("{:?} {} {:?}", self.edited, self.committed.len(), self.upgrade.map(|(began, _)| began))]
    }

    fn restore_failed(&self) -> bool {
        self.mailbox.journal.as_ref().is_some_and(|report| report.outcome == Outcome::RestoreFailed)
    }

    fn certificates(&self) -> Vec<Certificate> {
        let ends = self.leaves_end;
        let leaf = Certificate::new("scheduler.conf", CertificateKind::Leaf, time(ends - YEAR), time(ends));
        vec![Certificate { authority: Some("ca".into()), ..leaf }, authority::listed(self.ca_ends)]
    }

    /// Of the one flag that the simulator's specs set.
    fn changes(&self, order: &Order) -> Vec<Difference> {
        let mut changes = Vec::new();
        for component in Component::ALL {
            let [wanted, found] = [&order.settings, &self.runs].map(|settings| {
                let flag = settings.control_plane.get(&component).and_then(|section| section.extra_args.first());
                flag.map_or("unset", |flag| &flag.value)
            });
            if wanted != found {
                changes.push(Difference::new(&format!("{}.v", component.section()), wanted, found));
            }
        }
        changes
    }

    fn restarts(&self, order: &Order, keyring: &Keyring) -> BTreeSet<Component> {
        if order.task == Task::Renew {
            return order.restarts.clone();
        }
        let differs = |c: &Component| self.runs.control_plane.get(c) != order.settings.control_plane.get(c);
        let rekeyed = (*keyring != self.keys.keyring).then_some(Component::ApiServer);
        let kubelet = (self.runs.kubelet != order.settings.kubelet).then_some(Component::Kubelet);
        let rotated = self.material.after(order).map(|next| self.material.restarts(&next)).unwrap_or_default();
        let own = Component::ALL.into_iter().filter(differs).chain(self.edited.clone());
        own.chain(rekeyed).chain(kubelet).chain(rotated).chain(self.versions.restarts(order)).collect()
    }

    fn begin(&mut self, order: Rc<Order>, now: i64, etcd: &EtcdView, secrets: &Secrets) -> Option<Task> {
        let wanted = self.keys.wanted(&order, secrets);
        let keyring = wanted.clone().unwrap_or_default();
        let restarts = self.restarts(&order, &keyring);
        let task = order.task;
        let material = self.material.after(&order);
        if let Some(why) = wanted.err().or(material.clone().err()).or_else(|| self.objection(&order, &restarts, etcd)) {
            self.mailbox.journal = Some(Report::new(order.attempt, Outcome::Deferred, &why));
            return None;
        }
        let is_uncleared =
            |c: &Component| *c != Component::Kubelet && self.is_healthy(*c) && !order.restarts.contains(c);
        if task == Task::Undo && restarts.iter().any(is_uncleared) {
            let deferred =
                Report::new(order.attempt, Outcome::Deferred, "the undo would restart more than was cleared");
            self.mailbox.journal = Some(Report { restarts, ..deferred });
            return None;
        }
        self.mailbox.journal = Some(Report::new(order.attempt, Outcome::Working, "restarting"));
        self.keys.kept.extend(keyring.reads.iter().chain(&self.keys.keyring.reads).cloned());
        let material = material.unwrap_or_default();
        self.material.private_keys.clone_from(&material.private_keys);
        let change = Change { order, restarts, keyring, material, undo: None, due: now + RESTART_TAKES };
        if change.restarts.is_empty() {
            self.open = None;
            self.advance(change, now, etcd);
            return None;
        }
        self.open = Some(change);
        Some(task)
    }

    fn objection(&self, order: &Order, restarts: &BTreeSet<Component>, etcd: &EtcdView) -> Option<String> {
        if order.task == Task::Apply && !restarts.is_subset(&order.restarts) {
            return Some("more would restart than the rehearsal showed".into());
        }
        let risks_etcd = restarts.contains(&Component::Etcd) && self.is_healthy(Component::Etcd);
        let is_plain = order.task == Task::Apply && !restarts.is_empty() && restarts.is_disjoint(&self.broken);
        let own = etcd.members.iter().position(|member| member.name == self.name);
        etcd_objection(etcd, own, order.task).filter(|_| risks_etcd || is_plain)
    }

    fn advance(&mut self, mut change: Change, now: i64, etcd: &EtcdView) {
        let is_new_version = self.versions.after(&change.order).images > self.versions.images;
        let flaw = if self.fails_on_new_version && is_new_version {
            Some(Flaw::Crashes)
        } else {
            self.flaw_with(&change.order.settings).filter(|_| !change.restarts.is_empty())
        };
        let (outcome, message) = match (change.undo, flaw) {
            (None, Some(Flaw::Crashes | Flaw::RestoreFails | Flaw::FailsRehearsal)) => {
                (change.undo, change.due) = (Some(Outcome::RolledBack), now + RESTART_TAKES);
                (Outcome::Working, "undoing")
            }
            (Some(Outcome::RolledBack), Some(Flaw::RestoreFails)) if !self.restore_failed() => {
                change.due = now + RECOVERY_TAKES;
                (Outcome::RestoreFailed, "kube-apiserver exited: bad value. After the undo, it is still down")
            }
            (Some(Outcome::RolledBack), _) => (Outcome::RolledBack, "kube-apiserver exited: bad value."),
            (Some(outcome), _) => (outcome, "the host unit was stopped in mid-change"),
            (None, _) if change.order.task == Task::Renew => {
                self.ca_ends = authority::after(&change.order, self.ca_ends, now);
                self.leaves_end = self.ca_ends.min(now + YEAR);
                (Outcome::Succeeded, "verified")
            }
            (None, _) => {
                self.runs = change.order.settings.clone();
                self.versions = self.versions.after(&change.order);
                self.keys.keyring = change.keyring.clone();
                self.material = change.material.clone();
                self.edited.clear();
                self.committed.push(self.runs.clone());
                self.broken = &self.broken - &change.restarts;
                (Outcome::Succeeded, "verified")
            }
        };
        let mut report = Report::new(change.order.attempt, outcome, message);
        if outcome.is_final() {
            (report.restarts, report.etcd) = (change.restarts, Some(etcd.clone()));
            (report.certificates, report.keys) = (self.certificates(), self.keys.report(&change.order).map(Box::new));
            report.rotation = self.material.report(&change.order).map(Box::new);
            report.authorities = authority::reported(self.ca_ends);
            // The view was taken while this host's own member was still restarting.
            for member in report.etcd.iter_mut().flat_map(|view| &mut view.members) {
                member.healthy |= member.name == self.name && self.is_healthy(Component::Etcd);
            }
        } else {
            self.open = Some(change);
        }
        self.mailbox.journal = Some(report);
    }
}
