//! An order together with the content of its files. On the host it is only ever in memory or under `/run`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kubeturn_api::{FrozenFile, ORDER_FORMAT, Order};
use kubeturn_core::files::{self, Fingerprint};
use kubeturn_core::{salt, stored};
use serde::{Deserialize, Serialize};

use crate::Content;

#[derive(Serialize, Deserialize)]
pub struct OrderWithFiles {
    format: u32,
    pub order: Order,
    /// By digest.
    pub contents: BTreeMap<String, Content>,
}

impl OrderWithFiles {
    /// `folder` is the revision's Secret. What is not there may be on the node already.
    pub fn pack(order: Order, folder: &Path) -> Self {
        let read = |digest: &String| Some((digest.clone(), Content(std::fs::read(folder.join(digest)).ok()?)));
        Self { format: ORDER_FORMAT, contents: files::digests(&order.settings).filter_map(read).collect(), order }
    }

    /// The same files with another order.
    pub fn for_order(&self, order: Order) -> Self {
        Self { format: self.format, order, contents: self.contents.clone() }
    }

    /// The content that the file of this name is to have.
    pub fn content(&self, name: &str, file: &FrozenFile) -> Result<&Content> {
        // A node does not have the salt, so it cannot check a salted digest.
        let is_right = |new: &&Content| salt::is_salted(&file.digest) || Fingerprint::of(&new.0).digest == file.digest;
        self.contents.get(&file.digest).filter(is_right).with_context(|| {
            format!("the Secret kubeturn-revision-{} no longer has the content of {name}", self.order.revision)
        })
    }

    pub fn is_content(&self, name: &str, file: &FrozenFile, present: &[u8]) -> Result<bool> {
        if salt::is_salted(&file.digest) {
            Ok(self.content(name, file)?.0 == present)
        } else {
            Ok(Fingerprint::of(present).digest == file.digest)
        }
    }

    pub fn open(json: &[u8]) -> Result<Self> {
        Ok(stored::decode(json, ORDER_FORMAT)?)
    }
}
