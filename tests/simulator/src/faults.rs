//! What can go wrong between a controller and the API.

use fastrand::Rng;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::rollout::Read;
use kubeturn_core::surroundings::outage::FloatingAddress;

use crate::api::Write;

/// What becomes of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The controller dies just before it.
    Crash,
    /// It lands, and the controller sees an error.
    LostReply,
    /// The controller sees an error, and it arrives this many seconds later.
    Delayed(i64),
}

/// What goes wrong while one reconcile reads the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misread {
    /// A request gets an error that will pass.
    Fails,
    /// A request gets no answer.
    TimesOut,
    /// An answer stops in the middle, so the whole reconcile times out.
    Hangs,
    /// A request is forbidden, which the controller says in status.
    Forbidden,
    /// The probe of this host's API server says that it is down.
    SlowServer(usize),
    /// Every DNS query goes unanswered.
    LostQueries,
    /// The workers cannot be read, and the reconcile goes on without them.
    NoWorkers,
    /// The same for an addon.
    NoAddon(Addon),
}

impl Misread {
    /// Seconds until the next reconcile, as the real controller's timeouts have it. `None` if this reconcile goes on.
    pub(crate) fn blinds_for(self) -> Option<i64> {
        match self {
            Self::Fails | Self::Forbidden => Some(1),
            Self::TimesOut => Some(9),
            Self::Hangs => Some(61),
            Self::SlowServer(_) | Self::LostQueries | Self::NoWorkers | Self::NoAddon(_) => None,
        }
    }
}

/// Each rate is a probability. The default is a faultless API.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub write: f64,
    pub stale_read: f64,
    pub failed_read: f64,
    pub wrong_probe: f64,
    /// For each of the watches of workers, in each reconcile.
    pub lagging_watch: f64,
    pub missed_event: f64,
    pub late_job: f64,
    /// A webhook never answers, so the dry run of any eviction times out.
    pub evictions_hang: bool,
    /// The controller gets no answer from the API servers of these hosts, though their kubelets do.
    pub unreachable_servers: Vec<usize>,
    /// An admission policy refuses every write to the ConfigMap of this name.
    pub refused_config_map: Option<&'static str>,
    /// The dry run of an agent is denied. Jobs themselves are admitted, as if the policy came and went.
    pub policy_denies: bool,
    /// A webhook that fails closed is down while this node is cordoned.
    pub webhook_pinned_to: Option<String>,
    pub floating_address: Option<FloatingAddress>,
    /// This read fails in every reconcile.
    pub lasting_failed_read: Option<Read>,
    /// The fate of the write with this number.
    pub planned: Option<(usize, Fate)>,
    /// What goes wrong in the reconcile with this number.
    pub planned_misread: Option<(usize, Misread)>,
}

impl Faults {
    pub(crate) fn refuses(&self, write: &Write) -> bool {
        let name = match write {
            Write::Publish(..) => "kubeadm-config",
            Write::PublishKubelet(..) => "kubelet-config",
            Write::Addon(request) => match &**request {
                Request::Patch(Kind::ConfigMap, name, _) => name,
                _ => return false,
            },
            _ => return false,
        };
        self.refused_config_map == Some(name)
    }

    pub(crate) fn fate(&self, write: usize, rng: &mut Rng) -> Option<Fate> {
        match self.planned {
            Some((number, fate)) if number == write => Some(fate),
            _ if rng.f64() >= self.write => None,
            _ => Some([Fate::Crash, Fate::LostReply, Fate::Delayed(rng.i64(1..200))][rng.usize(..3)]),
        }
    }

    pub(crate) fn misread(&self, reconcile: usize, hosts: usize, rng: &mut Rng) -> Option<Misread> {
        match self.planned_misread {
            Some((number, misread)) if number == reconcile => Some(misread),
            _ if rng.f64() < self.failed_read => {
                let [kube_proxy, core_dns] = Addon::ALL.map(Misread::NoAddon);
                let parts = [Misread::NoWorkers, kube_proxy, core_dns];
                rng.choice(
                    [&[Misread::Fails, Misread::TimesOut, Misread::Hangs, Misread::Forbidden][..], &parts].concat(),
                )
            }
            _ if rng.f64() < self.wrong_probe => {
                let host = rng.usize(..hosts);
                rng.choice([Misread::SlowServer(host), Misread::LostQueries])
            }
            _ => None,
        }
    }

    /// Seconds until a new Job's pod runs. The longest outlast a read-only Job's deadline.
    pub(crate) fn job_delay(&self, rng: &mut Rng) -> i64 {
        if rng.f64() < self.late_job { rng.i64(10..300) } else { 0 }
    }
}
