//! Works out the new encryption configuration, and saves its keys where no undo reaches them.

use anyhow::{Context, Result};
use kubeturn_api::{Component, Difference, Order, Outcome, Task};
use kubeturn_core::encryption::file::File;
use kubeturn_core::encryption::{FIELD, left_alone};

use super::configuration::Configuration;
use super::store::KeyStore;
use crate::host::control_plane::ControlPlane;
use crate::transaction::{Disk, FailedAttempt, FileChange, FileKind, RealDisk};
use crate::{Content, host};

/// What an order does to the configuration.
pub struct Rekeying {
    pub file: FileChange,
    pub difference: Difference,
    /// `file.old` is not on disk yet.
    has_fallback: bool,
}

impl Rekeying {
    /// Before the transaction, so that neither a drop nor a restore is the end of a key.
    pub fn keep_keys(&self) -> Result<()> {
        let keys = KeyStore::of_node()?;
        let FileChange { path, mode, old, new, .. } = &self.file;
        let mut files = [old, new].into_iter().flatten().filter_map(|content| File::parse(&content.0));
        files.try_for_each(|file| keys.keep(&file.secrets))?;
        if self.has_fallback
            && let Some(fallback) = old
        {
            path.parent().map_or(Ok(()), host::lasting_folder)?;
            RealDisk.replace(path, &fallback.0, *mode).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

/// `None` if it leaves it as it is.
pub async fn plan(node: &ControlPlane, order: &Order) -> Result<Option<Rekeying>, FailedAttempt> {
    let is_named = order.settings.secrets_encryption.is_some() && order.task != Task::Undo;
    if !is_named && order.keys.is_none() {
        return Ok(None);
    }
    let present = Configuration::read(node)?;
    let keys = match (&present.foreign, &order.keys) {
        (Some(why), _) if is_named => return Err(FailedAttempt::new(Outcome::Refused, left_alone(why))),
        (None, Some(keys)) => keys,
        _ => return Ok(None),
    };
    let deferred = |error| FailedAttempt::new(Outcome::Deferred, format!("{FIELD}: {error:#}"));
    let wanted = present.wanted(keys).await.map_err(deferred)?;
    if wanted == present.file && present.is_loaded(node).await.map_err(deferred)? {
        return Ok(None);
    }
    let render = |file: &File| file.render().map(Content::from).context("cannot write the keys");
    let fallback = present.fallback(&wanted).as_ref().map(render).transpose()?;
    let new = if wanted.secrets.is_empty() { None } else { Some(render(&wanted)?) };
    Ok(Some(Rekeying {
        has_fallback: fallback.is_some(),
        difference: Difference::new(FIELD, &wanted.keyring().to_string(), &present.file.keyring().to_string()),
        file: FileChange {
            component: Component::ApiServer,
            kind: FileKind::Delivered,
            path: present.path,
            mode: 0o600,
            old: fallback.or(present.content),
            new,
        },
    }))
}
