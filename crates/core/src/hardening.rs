//! `hardening.fileModes`: the mode and owner that each file is to have, and how it gets its old ones back.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::items;
use crate::manifest::Manifest;

pub const FIELD: &str = "hardening.fileModes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

pub const ROOT: Owner = Owner { user: 0, group: 0 };

/// Who may do what with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    pub mode: u32,
    pub owner: Owner,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o} {}:{}", self.mode, self.owner.user, self.owner.group)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccessChange {
    pub old: Access,
    pub new: Access,
}

impl AccessChange {
    /// A mode or an owner that someone else has set since stays.
    pub fn take_back(&self, now: Access) -> Access {
        Access {
            mode: if now.mode == self.new.mode { self.old.mode } else { now.mode },
            owner: if now.owner == self.new.owner { self.old.owner } else { now.owner },
        }
    }
}

pub type AccessChanges = BTreeMap<PathBuf, AccessChange>;

/// What the benchmark asks of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The widest mode that passes. Bits are only ever taken away.
    pub widest: u32,
    pub owner: Option<Owner>,
}

impl Rule {
    pub const PRIVATE: Self = Self { widest: 0o600, owner: Some(ROOT) };
    pub const PUBLIC: Self = Self { widest: 0o644, owner: Some(ROOT) };

    /// For anything in kubeadm's `certificatesDir`.
    pub fn in_pki(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("key") => Self::PRIVATE,
            Some("crt") => Self::PUBLIC,
            _ => Self { widest: 0o7777, owner: Some(ROOT) },
        }
    }

    pub fn apply(self, access: Access) -> Access {
        Access { mode: access.mode & self.widest, owner: self.owner.unwrap_or(access.owner) }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub changes: AccessChanges,
    /// From what each file had when kubeturn first changed it.
    pub remembered: AccessChanges,
}

/// `found` has those files of `rules` and of `remembered` that are there.
pub fn plan(rules: &BTreeMap<PathBuf, Rule>, remembered: &AccessChanges, found: &BTreeMap<PathBuf, Access>) -> Plan {
    let mut plan = Plan::default();
    for (path, &now) in found {
        let earlier = remembered.get(path);
        let without = earlier.map_or(now, |change| change.take_back(now));
        let new = rules.get(path).map_or(without, |rule| rule.apply(without));
        if new != now {
            plan.changes.insert(path.clone(), AccessChange { old: now, new });
        }
        if new != without {
            let first = earlier.map_or(now, |change| change.old);
            // What passes with no help is someone else's choice, and stays.
            let mode = if new.mode == without.mode { new.mode } else { first.mode };
            let owner = if new.owner == without.owner { new.owner } else { first.owner };
            let old = Access { mode, owner };
            plan.remembered.insert(path.clone(), AccessChange { old, new });
        }
    }
    plan
}

/// Such a component could no longer read files that are root's alone.
pub fn runs_as_other_user(manifest: &Manifest) -> bool {
    let user = |part: &serde_json::Value| part["securityContext"]["runAsUser"].as_u64();
    user(manifest.container()).or(user(&manifest.pod["spec"])).is_some_and(|user| user != 0)
}

/// Root needs one capability to enter a folder that belongs to another user.
pub fn can_enter_any_folder(manifest: &Manifest) -> bool {
    let has = |list: &str, names: &[&str]| {
        let capabilities = items(&manifest.container()["securityContext"]["capabilities"][list]).iter();
        let mut named = capabilities.map(|name| crate::text(name).to_ascii_uppercase());
        named.any(|name| names.contains(&name.trim_start_matches("CAP_")))
    };
    !has("drop", &["ALL", "DAC_OVERRIDE"]) || has("add", &["DAC_OVERRIDE"])
}
