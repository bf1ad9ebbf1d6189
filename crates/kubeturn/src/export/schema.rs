//! What a spec may hold.

use kubeturn_api::{Component, locked};
use serde_json::Value;

use super::entries::Key;
pub(super) use crate::input::schema::check;

/// For a part of a spec, which can be left out where the whole would be refused.
pub(super) fn check_layer(layer: &Value) -> Result<(), String> {
    check(layer)?;
    kubeturn_core::limits::check_characters(layer).map_err(|why| format!("spec{why}"))
}

pub(super) fn is_locked(key: &Key) -> bool {
    match key {
        Key::Flag(component, name) => locked::refusal_of(*component, name).is_some(),
        Key::Variable(Component::Etcd, name) => {
            let etcd = locked::FLAGS.iter().filter(|locked| locked.component == Component::Etcd);
            etcd.flat_map(|locked| locked.flags).any(|flag| locked::etcd_variable(flag) == *name)
        }
        Key::Volume(component, name) => locked::VOLUMES.contains(&(*component, name)),
        Key::Field(path) => locked::KUBELET_FIELDS.iter().any(|(field, _)| *field == path[0]),
        Key::Variable(..) | Key::Patch(..) => false,
    }
}
