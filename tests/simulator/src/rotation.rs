//! What a machine holds of the CAs, the service-account key and the endpoint, and what it does about a stance.
//!
//! A key is nothing but its name. So is an endpoint: trusting it is having its name in the serving certificate.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{
    CampaignTask, Component, Credential, NewKey, Order, RotationPhase, RotationReport, RotationState, RotationTask,
    SealedKey, Stance, Subject, TrustedKey,
};
use kubeturn_core::rotation::readers;

pub const SUBJECTS: [Subject; 5] =
    [Subject::EtcdCa, Subject::FrontProxyCa, Subject::ServiceAccountKey, Subject::ClusterCa, Subject::Endpoint];
/// The cluster is made without an endpoint, so its clients have the first node's address.
const FIRST_ENDPOINT: &str = "192.0.2.1:6443";

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub trusted: BTreeSet<String>,
    /// What a control-plane node signs and serves with.
    pub signer: String,
    /// What its kubelet and its pods use.
    pub used: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Material {
    pub of: BTreeMap<Subject, Holding>,
    /// Beside those that it signs with.
    pub private_keys: BTreeSet<String>,
}

impl Default for Material {
    fn default() -> Self {
        let first = |subject| {
            let id = if subject == Subject::Endpoint { FIRST_ENDPOINT.into() } else { format!("{subject:?}-0-0") };
            (subject, Holding { trusted: [id.clone()].into(), signer: id.clone(), used: id })
        };
        Self { of: SUBJECTS.map(first).into(), private_keys: BTreeSet::new() }
    }
}

fn credential(id: &str) -> Credential {
    Credential {
        id: id.into(),
        public: String::new(),
        version: id.split('-').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0),
    }
}

fn stance_in(order: &Order) -> Option<(Subject, &Stance)> {
    let rotation = order.rotation.as_ref()?;
    Some((rotation.subject, rotation.stance.as_ref()?))
}

impl Material {
    fn holds(&self, subject: Subject, id: &String) -> bool {
        self.private_keys.contains(id) || self.of[&subject].signer == *id
    }

    /// A host's name stands for its public key.
    fn can_get(&self, order: &Order, subject: Subject, id: &String) -> bool {
        let mut sealed = order.rotation.iter().flat_map(|rotation| &rotation.sealed);
        self.holds(subject, id) || sealed.any(|key| key.name == *id && key.recipient == order.node)
    }

    /// What it has once it has taken the order.
    pub(crate) fn after(&self, order: &Order) -> Result<Self, String> {
        let Some((subject, stance)) = stance_in(order) else { return Ok(self.clone()) };
        let (goal, other, mut next) = (&stance.goal.id, &stance.other.id, self.clone());
        let has_keys = order.worker.is_none() && subject != Subject::Endpoint;
        if has_keys {
            next.private_keys.extend([goal, other].into_iter().filter(|id| self.can_get(order, subject, id)).cloned());
            if stance.phase >= RotationPhase::Sign && !next.private_keys.contains(goal) {
                return Err(format!("this node does not have the key {goal}"));
            }
        }
        let holding = next.of.entry(subject).or_insert_with(|| self.of[&subject].clone());
        if stance.phase >= RotationPhase::Trust {
            holding.trusted.extend([goal.clone(), other.clone()]);
        }
        if stance.phase >= RotationPhase::Sign && has_keys {
            holding.signer.clone_from(goal);
        }
        if stance.phase >= RotationPhase::Refresh
            || (stance.phase >= RotationPhase::Sign && subject <= Subject::FrontProxyCa)
        {
            holding.used.clone_from(goal);
        }
        if stance.phase >= RotationPhase::Drop {
            holding.trusted.remove(other);
        }
        if stance.phase == RotationPhase::Tidy {
            next.private_keys.clear();
        }
        Ok(next)
    }

    pub(crate) fn restarts(&self, next: &Self) -> BTreeSet<Component> {
        let mut restarts = BTreeSet::new();
        for (subject, (old, new)) in SUBJECTS.into_iter().zip(self.of.values().zip(next.of.values())) {
            if (&old.trusted, &old.signer) != (&new.trusted, &new.signer) {
                restarts.extend(readers(subject));
            }
            let trusts_anew = subject == Subject::ClusterCa && old.trusted != new.trusted;
            restarts.extend(
                (trusts_anew || (old.used != new.used && subject > Subject::FrontProxyCa))
                    .then_some(Component::Kubelet),
            );
        }
        restarts
    }

    pub(crate) fn report(&self, order: &Order) -> Option<RotationReport> {
        let subject = order.rotation.as_ref()?.subject;
        let Holding { trusted, signer, .. } = &self.of[&subject];
        let in_order = [signer].into_iter().chain(trusted.iter().filter(|id| *id != signer));
        let both: Vec<_> = match stance_in(order) {
            Some((_, stance)) => vec![&stance.goal.id, &stance.other.id],
            None => trusted.iter().collect(),
        };
        let state = RotationState {
            public_key: order.node.clone(),
            address: order.node.clone(),
            trusted: in_order.map(|id| TrustedKey { id: id.clone(), version: credential(id).version }).collect(),
            holds: both.into_iter().filter(|id| self.holds(subject, id)).cloned().collect(),
            ..RotationState::default()
        };
        Some(RotationReport { state, ..RotationReport::default() })
    }

    /// `None` outside a rotation.
    pub(crate) fn run_task(&self, order: &Order, servers: &[String]) -> Result<Option<RotationReport>, String> {
        let Some((mut report, rotation)) = self.report(order).zip(order.rotation.as_ref()) else { return Ok(None) };
        let subject = rotation.subject;
        let seal = |id: &String, recipients: &[String]| {
            let to = |host: &String| SealedKey { name: id.clone(), recipient: host.clone(), text: "x".into() };
            recipients.iter().map(to).collect()
        };
        match order.keys.as_ref().and_then(|keys| keys.task.as_ref()) {
            Some(CampaignTask::RollCall) => {
                report.servers = servers.into();
                let has_it = self.after(order).is_ok_and(|next| next.of == self.of);
                report.state.lacks = (!has_it).then(|| "its files are behind".into());
            }
            Some(CampaignTask::Rotation(RotationTask::Generate { version, recipients })) => {
                let trusted: Vec<_> = report.state.trusted.iter().map(|key| credential(&key.id)).collect();
                let old = trusted.iter().find(|key| key.version != *version).ok_or("no key to replace")?.clone();
                let found = trusted.into_iter().find(|key| key.version == *version);
                let was_there = found.is_some();
                let new = found.unwrap_or_else(|| credential(&format!("{subject:?}-{version}-{}", order.attempt)));
                if !was_there || self.holds(subject, &new.id) {
                    report.sealed = seal(&new.id, recipients);
                }
                report.made = Some(NewKey { new, old, cross: None, was_there });
            }
            Some(CampaignTask::Rotation(RotationTask::Seal(recipients))) => {
                let goal = stance_in(order).map(|(_, stance)| &stance.goal.id);
                report.sealed =
                    seal(goal.filter(|id| self.can_get(order, subject, id)).ok_or("no such key")?, recipients);
            }
            _ => {}
        }
        Ok(Some(report))
    }
}

/// The stance that a task writes to the API's objects.
pub(crate) fn shared_by(order: &Order) -> Option<(Subject, &Stance)> {
    let task = order.keys.as_ref()?.task.as_ref()?;
    stance_in(order).filter(|_| matches!(task, CampaignTask::Rotation(RotationTask::Share { .. })))
}

pub(crate) fn pass(order: &Order) -> Option<u64> {
    stance_in(order).map(|(_, stance)| stance.pass)
}
