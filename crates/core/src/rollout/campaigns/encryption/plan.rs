//! What a plan says of Secrets encryption. Each pass is rehearsed only when it is reached, since there is no key before.

use kubeturn_api::{Component, Difference, DrainMode, PlanGroup};

use crate::encryption::{self, FIELD, Step};
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;

/// With a note on its passes. `None` if there is nothing to do.
pub fn describe(seen: &Snapshot, ledger: &Ledger) -> Option<(PlanGroup, String)> {
    let section = ledger.rollout.revision.settings.secrets_encryption?;
    let keyring = ledger.encryption.keyring.clone().unwrap_or_default();
    let (wanted, passes) = match encryption::next(section, &keyring, None, true)? {
        Step::Generate(version) => {
            (format!("on with a new key of version {version}"), if keyring.reads.is_empty() { 2 } else { 3 })
        }
        Step::Write(_) => ("off".into(), 2),
        Step::Rewrite | Step::Drop => ("without its unused keys".into(), 1),
    };
    let nodes: Vec<_> = seen.control_plane().map(|node| node.name.clone()).collect();
    let group = PlanGroup {
        diffs: Vec::new(),
        stage: "Secrets encryption".into(),
        count: u32::try_from(nodes.len()).unwrap_or(u32::MAX),
        drains: seen.policy().drain_mode == DrainMode::Always && nodes.iter().any(|n| seen.has_room_for_pods_of(n)),
        nodes,
        changes: vec![Difference::new(FIELD, &wanted, &keyring.to_string())],
        restarts: vec![Component::ApiServer.to_string()],
    };
    let purge =
        if section.enabled { ". Then kubeturn's etcd snapshots are replaced, and etcd is defragmented" } else { "" };
    let note = format!("every Secret is rewritten, and the passes that restart each API server number {passes}{purge}");
    Some((group, note))
}
