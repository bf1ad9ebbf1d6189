//! An order together with the content of its files. On the host it is only ever in memory or under `/run`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use kubeturn_api::{ORDER_FORMAT, Order};
use kubeturn_core::{files, stored};
use serde::{Deserialize, Serialize};

use crate::Content;

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    format: u32,
    pub order: Order,
    /// By digest.
    pub contents: BTreeMap<String, Content>,
}

impl Parcel {
    /// `folder` is the revision's Secret. What is not there may be on the node already.
    pub fn pack(order: Order, folder: &Path) -> Self {
        let read = |digest: &String| Some((digest.clone(), Content(std::fs::read(folder.join(digest)).ok()?)));
        Self { format: ORDER_FORMAT, contents: files::digests(&order.settings).filter_map(read).collect(), order }
    }

    pub fn open(json: &[u8]) -> Result<Self> {
        Ok(stored::decode(json, ORDER_FORMAT)?)
    }
}
