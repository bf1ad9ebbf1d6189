//! The record of certificate renewal, and of the CAs that have been extended.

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
    /// No CA is extended or replaced there before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extend_after: Option<Timestamp>,
    /// What the last renewal failed to do.
    pub trouble: Option<String>,
}

impl Inventory {
    pub(in crate::rollout) fn postpone_renewal(&mut self, why: &str, now: Timestamp) {
        self.rest_until = Some(now + retry::RENEWAL.pause(1));
        self.extend_after = self.extend_after.max(self.rest_until);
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

/// A CA's longer-lived copy, which every holder is to get. It is kept until the old copy has expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extension {
    pub pem: String,
    pub key_id: String,
    /// When the first of the old copies expires.
    pub old_end: Timestamp,
    /// A copy that ends before this is an old one. Nodes may have extended the CA apart, so new ones need not end together.
    pub divide: Timestamp,
    pub new_end: Timestamp,
    /// When a control-plane node last took it.
    pub spread_at: Timestamp,
}

impl Extension {
    /// `new` is how `pem` is listed, and `old` a copy that it takes the place of.
    pub fn new(pem: &str, old: &Certificate, new: &Certificate, now: Timestamp) -> Self {
        let (old_end, new_end) = (old.not_after.0, new.not_after.0);
        let divide = old_end + new_end.duration_since(old_end) / 2;
        Self { pem: pem.into(), key_id: new.key_id.clone(), old_end, divide, new_end, spread_at: now }
    }

    pub fn replaces(&self, copy: &Certificate) -> bool {
        copy.key_id == self.key_id && copy.not_after.0 < self.divide
    }
}
