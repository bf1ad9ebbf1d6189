//! What a rehearsal can show where etcd is external, so that the node has none to start an API server on.

use kubeturn_api::Component;

use crate::manifest::{Manifest, Slot, Step};

/// Whether a component's last words say that it read its configuration, and gave up only for want of its server.
///
/// Words that are not known here make a rehearsal inconclusive, never a success.
pub fn lacks_only_its_server(component: Component, words: &str) -> bool {
    match component {
        // Its first connection is earlier, but it only waits for one once authentication, audit and admission are set up.
        Component::ApiServer => {
            words.contains("error creating storage factory: ") && words.ends_with(": context deadline exceeded")
        }
        // With leader election it would stand by instead.
        Component::ControllerManager => words.contains("failed to wait for apiserver being healthy"),
        _ => false,
    }
}

/// Whether a change to the controller manager touches what only a leader reads: its controllers' files and address
/// ranges. A standby with such a fault looks healthy, so the fault could reach every node before it shows.
pub fn only_a_leader_would_notice(before: &Manifest, after: &Manifest) -> bool {
    after.component == Component::ControllerManager
        && before.differences(after).iter().any(|slot| match slot {
            Slot::Flag(flag) => {
                let names_file = |manifest: &Manifest| manifest.values(flag).iter().any(|value| value.starts_with('/'));
                ["cidr", "ip-range", "-file"].iter().any(|part| flag.contains(part))
                    || names_file(before)
                    || names_file(after)
            }
            Slot::Field(path) => path.iter().any(|step| {
                let (Step::Key(name) | Step::Item { list: name, .. }) = step;
                name == "volumes" || name == "volumeMounts"
            }),
        })
}
