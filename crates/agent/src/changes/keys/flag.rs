//! The API server's flag that names the encryption configuration. It follows kubeturn's file, and no other part of a
//! spec may touch it.

use std::path::{Path, PathBuf};

use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::encryption::{FIELD, FLAG, left_alone};
use kubeturn_core::manifest::{Manifest, Plan};

use super::configuration::foreign_flag;
use crate::changes::plan::ManifestRule;
use crate::transaction::FailedAttempt;

pub struct FlagRule {
    /// Of kubeturn's file.
    pub path: PathBuf,
    pub edit: FlagEdit,
}

pub enum FlagEdit {
    Keep,
    Set,
    Remove,
}

impl FlagRule {
    fn is_set_in(&self, server: &Manifest) -> bool {
        server.value(FLAG).is_some_and(|file| Path::new(&file) == self.path)
    }

    fn set_in(&self, server: &mut Manifest) {
        server.set_flag(FLAG, &[format!("--{FLAG}={}", self.path.display())]);
    }
}

impl ManifestRule for FlagRule {
    /// No waiver lets the rest of a spec take the flag from kubeturn, or bring back another one beside the section.
    fn check(&self, order: &Order, pod: &mut Plan) -> Result<(), FailedAttempt> {
        let why = if self.is_set_in(&pod.before) && !self.is_set_in(&pod.after) {
            self.set_in(&mut pod.after);
            format!("apiServer.{FLAG} belongs to {FIELD}. Set {FIELD}.enabled to false first, which decrypts the data")
        } else if order.settings.secrets_encryption.is_some()
            && let Some(why) = foreign_flag(&pod.after, &self.path)
        {
            left_alone(&why)
        } else {
            return Ok(());
        };
        if order.task == Task::Undo { Ok(()) } else { Err(FailedAttempt::new(Outcome::Refused, why)) }
    }

    /// The guards are for a change of keys that nobody has planned.
    fn edit(&self, manifest: &mut Manifest) {
        if manifest.component != Component::ApiServer {
            return;
        }
        match self.edit {
            FlagEdit::Keep => {}
            FlagEdit::Set => self.set_in(manifest),
            FlagEdit::Remove => manifest.set_flag(FLAG, &[]),
        }
    }
}
