//! Reads the addons. Like the real controller, it reads only as much as the step in hand needs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kubeturn_api::Settings;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::dns::{Answer, Check};
use kubeturn_core::addons::view::{DryRun, Pod, View};
use kubeturn_core::rollout::{AddonChange, AddonRecord, Node, Snapshot};

use super::Reading;
use crate::Misread;

/// `named` are the spec's settings.
pub(super) fn read(reading: &Reading, seen: &Snapshot, named: Option<&Settings>) -> BTreeMap<Addon, View> {
    let mut views = BTreeMap::new();
    for addon in Addon::ALL {
        let stage = seen.ledger.addons.stages.get(&addon);
        if stage.is_some() || seen.ledger.upgrade.is_some() || named.is_some_and(|named| !addon.asked(named).is_null())
        {
            views.insert(addon, view(reading, seen, addon, stage.unwrap_or(&AddonRecord::default())));
        }
    }
    views
}

fn view(reading: &Reading, seen: &Snapshot, addon: Addon, stage: &AddonRecord) -> View {
    let objects = &reading.api(&["addons"]).addons[&addon];
    let pods = objects.pods.iter().map(|own| &own.pod);
    let mut view = View {
        config_map: objects.config_map.clone(),
        workload: objects.workload.clone(),
        canary: objects.canary.as_ref().map(|own| own.pod.clone()),
        ..View::default()
    };
    match (addon, &stage.change) {
        (Addon::KubeProxy, Some(change)) => {
            view.pods = pods.filter(|pod| is_needed(pod, change, seen)).cloned().collect();
        }
        (Addon::KubeProxy, None) => {}
        (Addon::CoreDns, change) => {
            view.service = vec![IpAddr::from([10, 96, 0, 10])];
            if change.is_some() || stage.is_rehearsing() {
                view.pods = pods.cloned().collect();
                let questions = stage.questions(&view, &seen.ledger.rollout.revision.settings);
                let ask = |question: (_, String)| (question.clone(), answer(reading, &question.1));
                view.answers = questions.into_iter().map(ask).collect();
            }
        }
    }
    view.dry_run = stage.dry_run(&view).map(|(attempt, patch)| DryRun { attempt, result: objects.dry_run(&patch) });
    if addon == Addon::KubeProxy && seen.ledger.may_have_probes(&view, seen.now) {
        view.probes = objects.probes.clone();
    }
    view
}

/// kube-proxy's pods in the batch in hand, or else those that are yet to restart.
fn is_needed(pod: &Pod, change: &AddonChange, seen: &Snapshot) -> bool {
    if !change.batch.is_empty() {
        return change.batch.contains(&pod.node);
    }
    change.must_restart(pod.mark) && seen.any_node(&pod.node).is_some_and(Node::is_ready)
}

fn answer(reading: &Reading, name: &str) -> Answer {
    if reading.cluster.drops_packets || reading.misread == Some(Misread::LostQueries) {
        Answer::Silent
    } else if reading.cluster.is_offline && name == Check::Outside.name() {
        Answer::Failed("SERVFAIL".into())
    } else {
        Answer::Addresses(vec![IpAddr::from([10, 96, 0, 1])])
    }
}
