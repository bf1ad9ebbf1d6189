//! Which pods a drain evicts, leaves or is stopped by. The rules are kubectl's.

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
    /// Why a dry run of its eviction was refused. The API names the budget.
    pub refusal: Option<String>,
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
        matches!(self.owner, Owner::Controller | Owner::Nobody) && self.life != Life::Finished
    }

    /// What the spec forbids or the API refuses. A pod that is already going has no obstacle.
    pub fn obstacle(&self, spec: &DrainSpec) -> Option<String> {
        let why = if !self.must_leave() || self.life == Life::Terminating {
            return None;
        } else if self.owner == Owner::Nobody && !spec.force {
            "no controller would recreate it; set rollout.drain.force to evict it"
        } else if self.has_empty_dir && !spec.delete_empty_dir_data {
            "its emptyDir data would be lost; set rollout.drain.deleteEmptyDirData to evict it"
        } else {
            self.refusal.as_deref()?
        };
        Some(format!("pod {}/{} cannot be evicted: {why}", self.namespace, self.name))
    }

    pub fn can_be_evicted(&self, spec: &DrainSpec) -> bool {
        self.must_leave() && self.life == Life::Running && self.obstacle(spec).is_none()
    }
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
