//! The record of certificate renewal.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kubeturn_api::{Certificate, Installer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rollout::retry;

/// One control-plane node's certificates, as it last listed them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub uid: String,
    pub time: Timestamp,
    pub certificates: Vec<Certificate>,
    /// The one whose files the node had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installer: Option<Installer>,
    /// No renewal starts before this.
    pub rest_until: Option<Timestamp>,
    /// What the last renewal failed to do.
    pub trouble: Option<String>,
}

impl Inventory {
    pub(in crate::rollout) fn postpone_renewal(&mut self, why: &str, now: Timestamp) {
        self.rest_until = Some(now + retry::RENEWAL.pause(1));
        self.trouble = Some(format!("renewal failed and will be tried again: {why}"));
    }
}

/// The `renew-certificates` annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Renewal {
    /// Its last value.
    pub request: Option<String>,
    /// The nodes that have yet to follow it.
    pub requested: BTreeSet<String>,
}

impl Renewal {
    pub(super) fn is_unused(&self) -> bool {
        self.request.is_none()
    }
}
