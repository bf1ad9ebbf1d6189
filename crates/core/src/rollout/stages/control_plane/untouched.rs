//! Finds the control-plane nodes for which a revision changes nothing. They get no Job.

use kubeturn_api::{CoreDnsSpec, KubeProxySpec, Settings};

use crate::overrides::Matched;
use crate::revision::Revision;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::Ledger;

/// Whether the node can count as having the rollout's revision once that is committed.
pub fn is_untouched(ledger: &Ledger, node: &Node) -> bool {
    let (applied, target) = (&ledger.applied, &ledger.rollout.revision);
    // A node's first order sets up its journal.
    if applied.id == target.id || !ledger.nodes.contains_key(&node.name) || !ledger.runs(node, applied) {
        return false;
    }
    // A new revision puts back what has drifted.
    if ledger.findings(node).is_some_and(|findings| !findings.drift.is_empty()) {
        return false;
    }
    // The node's patches for kubeadm hold the difference between its own settings and the shared ones.
    for_hosts(applied, node.matched(applied)) == for_hosts(target, node.matched(target))
        && for_hosts(applied, Matched::default()) == for_hosts(target, Matched::default())
}

fn for_hosts(revision: &Revision, overrides: Matched) -> Settings {
    let settings = overrides.resolve(&revision.settings);
    // The hosts keep these as a patch for `kubeadm upgrade`.
    let CoreDnsSpec { resources, patches, .. } = settings.core_dns.clone();
    let core_dns = CoreDnsSpec { resources, patches, ..CoreDnsSpec::default() };
    Settings { kube_proxy: KubeProxySpec::default(), core_dns, ..settings }
}
