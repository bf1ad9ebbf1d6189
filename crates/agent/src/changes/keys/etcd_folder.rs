//! Reads etcd as the API server does, so that it works where etcd is external too.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kubeturn_api::Component;
use kubeturn_core::encryption::{storage, version};
use kubeturn_core::{items, text};
use serde_json::json;

use crate::host::control_plane::read_manifest;
use crate::host::http::Http;

/// A Secret may have 1 MiB.
const PAGE: usize = 50;

/// One folder of etcd.
pub struct EtcdFolder {
    clients: Vec<(String, Http)>,
    folder: String,
}

pub struct Page {
    /// Each name, with the key that its value needs.
    pub entries: Vec<(String, Option<String>)>,
    /// Where the next page starts.
    pub next: Option<String>,
}

impl EtcdFolder {
    pub fn open(resource: &str) -> Result<Self> {
        let (server, _) = read_manifest(Component::ApiServer)?;
        let file = |flag: &str| server.host_path(Path::new(&server.value(flag)?));
        let client = |url: String| {
            let mut config = Config::new(url.parse()?);
            config.root_cert_file = file("etcd-cafile");
            config.auth_info.client_certificate = file("etcd-certfile").map(|path| path.display().to_string());
            config.auth_info.client_key = file("etcd-keyfile").map(|path| path.display().to_string());
            Ok((url, Http::new(config)?))
        };
        let clients = storage::servers(&server, resource).into_iter().map(client).collect::<Result<_>>()?;
        Ok(Self { clients, folder: format!("{}/{resource}", storage::prefix(&server)) })
    }

    pub async fn page(&self, from: &str) -> Result<Page> {
        let folder = &self.folder;
        // `0` is the character after `/`.
        let [key, end] = [format!("{folder}/{from}"), format!("{folder}0")].map(|key| BASE64_STANDARD.encode(key));
        let request = json!({"key": key, "range_end": end, "limit": PAGE});
        let mut answer = Err(anyhow!("the API server names no etcd"));
        for (url, client) in &self.clients {
            answer = async { client.post("/v3/kv/range", &request).await?.granted() }.await;
            answer =
                answer.and_then(|page| Some(page).filter(|page| page["header"].is_object()).context("it is no etcd"));
            answer = answer.with_context(|| format!("cannot read {folder} through the JSON gateway of etcd at {url}"));
            if answer.is_ok() {
                break;
            }
        }
        let (answer, mut entries) = (answer?, Vec::new());
        for entry in items(&answer["kvs"]) {
            let key = String::from_utf8(BASE64_STANDARD.decode(text(&entry["key"]))?)?;
            let name = key.get(folder.len() + 1..).unwrap_or_default().to_owned();
            entries.push((name, storage::key_of(&BASE64_STANDARD.decode(text(&entry["value"]))?)));
        }
        let next = match entries.last() {
            Some((last, _)) if answer["more"] == true => Some(format!("{last}\0")),
            _ => None,
        };
        Ok(Page { entries, next })
    }

    /// Those of kubeturn's keys that some value needs.
    pub async fn keys_in_use(&self) -> Result<BTreeSet<String>> {
        let (mut keys, mut next) = (BTreeSet::new(), Some(String::new()));
        while let Some(from) = next {
            let page = self.page(&from).await?;
            keys.extend(page.entries.into_iter().filter_map(|(_, key)| key).filter(|key| version(key).is_some()));
            next = page.next;
        }
        Ok(keys)
    }
}
