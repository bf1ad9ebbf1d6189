//! Which pods a drain evicts, leaves or is stopped by. The rules are kubectl's, but for the pods that a rollout needs.

use kubeturn_api::DrainSpec;

/// What a drain needs to know about a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owner: Owner,
    pub life: Life,
    pub has_empty_dir: bool,
    /// A webhook that fails closed, and that has no other pod outside the nodes being drained.
    pub last_of_webhook: Option<String>,
    /// The answer to a dry run of its eviction.
    pub refusal: Option<Refusal>,
}

/// With the API's words, which name the budget or the webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A 429. Storage, database and virtual-machine operators answer so until they have moved their work, and begin
    /// that only on a cordon or a real eviction.
    NotYet(String),
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Controller,
    Nobody,
    DaemonSet,
    /// A mirror pod.
    Kubelet,
    /// The controller stays, since it can work through a restart of its node's API server and may have nowhere
    /// else to go. Agents belong to their node.
    Kubeturn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Running,
    Terminating,
    Finished,
}

impl Pod {
    pub fn must_leave(&self) -> bool {
        matches!(self.owner, Owner::Controller | Owner::Nobody)
            && self.life != Life::Finished
            && self.last_of_webhook.is_none()
    }

    /// What the spec forbids or the API refuses. A pod that is already going has no obstacle.
    pub fn obstacle(&self, spec: &DrainSpec) -> Option<String> {
        let why = match &self.refusal {
            Some(Refusal::NotYet(why)) if self.is_to_go() => self.lasting_obstacle(spec).unwrap_or(why),
            _ => self.lasting_obstacle(spec)?,
        };
        Some(format!("pod {}/{} cannot be evicted: {why}", self.namespace, self.name))
    }

    /// One that no cordon would remove.
    fn lasting_obstacle(&self, spec: &DrainSpec) -> Option<&str> {
        if !self.is_to_go() {
            None
        } else if self.owner == Owner::Nobody && !spec.force {
            Some(
                "no controller would recreate it. With drain: WhenNeeded under rollout.controlPlane or rollout.workers, \
                 it stays unless the change would disturb it; rollout.drain.force evicts it",
            )
        } else if self.has_empty_dir && !spec.delete_empty_dir_data {
            Some(
                "its emptyDir data would be lost. With drain: WhenNeeded under rollout.controlPlane or rollout.workers, \
                 it stays unless the change would disturb it; rollout.drain.deleteEmptyDirData evicts it",
            )
        } else if let Some(Refusal::Failed(why)) = &self.refusal {
            Some(why)
        } else {
            None
        }
    }

    pub fn is_to_go(&self) -> bool {
        self.must_leave() && self.life == Life::Running
    }

    /// Whether an eviction is to be asked for, which a budget may still put off.
    pub fn can_be_evicted(&self, spec: &DrainSpec) -> bool {
        self.is_to_go() && self.lasting_obstacle(spec).is_none()
    }

    /// Why it stays although kubectl would evict it.
    pub fn note(&self) -> Option<String> {
        let Self { namespace, name, last_of_webhook, .. } = self;
        let webhook = last_of_webhook.as_ref()?;
        Some(format!(
            "pod {namespace}/{name} is not evicted, since the webhook {webhook} fails closed and has no other"
        ))
    }
}

/// Why the node is not worth a cordon.
pub fn lasting_obstacle(pods: &[Pod], spec: &DrainSpec) -> Option<String> {
    pods.iter().find(|pod| pod.lasting_obstacle(spec).is_some())?.obstacle(spec)
}

pub enum Verdict {
    Empty,
    Leaving {
        left: usize,
        evictable: Vec<Pod>,
        obstacle: Option<String>,
        /// What to say if time runs out now.
        why: String,
    },
}

/// How far a node's drain has come.
pub fn judge(pods: &[Pod], spec: &DrainSpec) -> Verdict {
    let Some(first) = pods.iter().find(|pod| pod.must_leave()) else { return Verdict::Empty };
    let obstacle = pods.iter().find_map(|pod| pod.obstacle(spec));
    Verdict::Leaving {
        left: pods.iter().filter(|pod| pod.must_leave()).count(),
        evictable: pods.iter().filter(|pod| pod.can_be_evicted(spec)).cloned().collect(),
        why: obstacle.clone().unwrap_or_else(|| format!("pod {}/{} has not stopped", first.namespace, first.name)),
        obstacle,
    }
}
