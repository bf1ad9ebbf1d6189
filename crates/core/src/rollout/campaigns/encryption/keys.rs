//! What the nodes have said of their keys.

use kubeturn_api::{KeyReport, KeyState, Keyring};

use crate::encryption::version;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::EncryptionRecord;

pub fn has_any(record: &EncryptionRecord) -> bool {
    record.keyring.as_ref().is_some_and(|keyring| !keyring.reads.is_empty())
}

/// Whether the key in the answer is of this version.
pub fn has_version(answer: &KeyReport, wanted: u32) -> bool {
    answer.sealed.first().is_some_and(|key| version(&key.name) == Some(wanted))
}

/// A report is untrusted, so one with a name that no key can have is ignored.
pub fn take_state(record: &mut EncryptionRecord, uid: &str, state: &KeyState) {
    let mut names = state.keyring.reads.iter().chain(&state.keyring.writes);
    if record.section.is_some() && names.all(|name| version(name).is_some()) {
        record.sealed.retain(|key| key.recipient != state.public_key || !state.holds.contains(&key.name));
        record.states.insert(uid.into(), state.clone());
    }
}

/// The keyring of the servers which most agree on what to write with.
pub fn commonest(record: &EncryptionRecord) -> Keyring {
    let writers = |keyring: &&Keyring| {
        record.states.values().filter(|other| other.is_loaded && other.keyring.writes == keyring.writes).count()
    };
    record.states.values().map(|state| &state.keyring).max_by_key(writers).cloned().unwrap_or_default()
}

/// Whether the node has the key, or can open a copy.
pub fn can_get(record: &EncryptionRecord, node: &Node, key: &String) -> bool {
    let Some(state) = record.states.get(&node.uid) else { return false };
    state.holds.contains(key)
        || record.sealed.iter().any(|copy| copy.name == *key && copy.recipient == state.public_key)
}

/// Whether the node's API server cannot read what the others may write.
pub fn cannot_read(record: &EncryptionRecord, node: &Node) -> bool {
    let (Some(Keyring { writes: Some(key), .. }), Some(state)) = (&record.keyring, record.states.get(&node.uid)) else {
        return false;
    };
    !state.is_loaded || !state.keyring.reads.contains(key)
}
