//! Reports which keys the node has, and whether they are the ones that it should have.

use anyhow::Result;
use kubeturn_api::{Difference, KeyReport, Order};
use kubeturn_core::encryption::FIELD;

use super::configuration::Configuration;
use crate::host::control_plane::ControlPlane;

/// `None` unless the order is about keys.
pub async fn report(node: &ControlPlane, order: &Order) -> Option<KeyReport> {
    let keys = order.keys.as_ref()?;
    let state = async { Configuration::read(node)?.state(node, keys).await }.await;
    let state = state.inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
    Some(KeyReport { state, ..KeyReport::default() })
}

pub async fn drift(node: &ControlPlane, order: &Order) -> Result<Option<Difference>> {
    let Some(keys) = &order.keys else { return Ok(None) };
    let present = Configuration::read(node)?;
    let found = match (&present.foreign, present.file.keyring()) {
        (Some(why), _) => format!("hand-made ({why})"),
        (None, keyring) if keyring != keys.keyring => keyring.to_string(),
        _ if !present.is_loaded(node).await? => "not what kube-apiserver has read".into(),
        _ => return Ok(None),
    };
    Ok(Some(Difference::new(FIELD, &keys.keyring.to_string(), &found)))
}
