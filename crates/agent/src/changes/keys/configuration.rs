//! The API server's encryption configuration, as this node has it now.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{Component, KeyOrder, KeyState, Keyring, MOST_KEYS, one_line};
use kubeturn_core::encryption::file::File;
use kubeturn_core::encryption::{self, FLAG};
use kubeturn_core::manifest::Manifest;

use super::etcd_folder::EtcdFolder;
use super::store::KeyStore;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::transaction::{Disk, RealDisk};
use crate::{Content, host};

pub struct Configuration {
    server: Manifest,
    pub path: PathBuf,
    pub content: Option<Content>,
    /// Empty if there is none, or it is not kubeturn's.
    pub file: File,
    /// Why it is not kubeturn's.
    pub foreign: Option<String>,
}

impl Configuration {
    pub fn read(node: &ControlPlane) -> Result<Self> {
        let (server, _) = read_manifest(Component::ApiServer)?;
        let path = encryption::path(&node.pki);
        let content = RealDisk.read(&path).with_context(|| format!("cannot read {}", path.display()))?.map(Content);
        let file = content.as_ref().map(|content| File::parse(&content.0));
        let edited = match file {
            Some(None) => Some(format!("{} has been edited", path.display())),
            _ => None,
        };
        let foreign = foreign_flag(&server, &path).or(edited).map(|why| one_line(&why));
        Ok(Self { server, path, content, file: file.flatten().unwrap_or_default(), foreign })
    }

    /// Whether the manifest names the file if there is one, and the process has read it since it last changed.
    pub async fn is_loaded(&self, node: &ControlPlane) -> Result<bool> {
        let flag = self.content.as_ref().map(|_| self.path.display().to_string());
        if self.server.value(FLAG) != flag {
            return Ok(false);
        }
        let Some(running) = node.running(Component::ApiServer).await? else { return Ok(true) };
        let words =
            host::command_line(node.runtime.pid(&running.id).await?).context("kube-apiserver has just ended")?;
        let has_flag = words.iter().any(|word| word.split('=').next() == Some(&format!("--{FLAG}")));
        let written =
            self.path.metadata().and_then(|file| file.modified()).ok().map(Timestamp::try_from).transpose()?;
        Ok(has_flag == flag.is_some() && written.is_none_or(|written| written < running.created()))
    }

    pub async fn state(&self, node: &ControlPlane, order: &KeyOrder) -> Result<KeyState> {
        let (keys, keyring) = (KeyStore::of_node()?, self.file.keyring());
        let kept = order.keyring.reads.iter().filter(|name| keys.kept(name).is_some());
        let address = self.server.value("advertise-address").and_then(|address| address.parse::<IpAddr>().ok());
        Ok(KeyState {
            public_key: keys.public_key(),
            address: address.unwrap_or(node.endpoint.ip()).to_string(),
            is_loaded: self.is_loaded(node).await?,
            holds: keyring.reads.iter().chain(kept).cloned().chain(keys.names()).take(MOST_KEYS).collect(),
            foreign: self.foreign.clone(),
            keyring,
        })
    }

    pub fn secret(&self, name: &str, order: &KeyOrder) -> Result<String> {
        let keys = KeyStore::of_node()?;
        let sent = || order.sealed.iter().filter(|sealed| sealed.name == name).find_map(|sealed| keys.unseal(sealed));
        let secret = self.file.secrets.get(name).cloned().or_else(|| keys.kept(name)).or_else(sent);
        secret.with_context(|| format!("this node does not have the key {name}"))
    }

    pub async fn wanted(&self, order: &KeyOrder) -> Result<File> {
        let keyring = self.file.keyring();
        // A server whose file has gone has keys that nothing else here knows of.
        let has_lost_file = self.content.is_none() && self.server.value(FLAG).is_some();
        let look = async || EtcdFolder::open("secrets")?.keys_in_use().await;
        let in_use = if has_lost_file {
            look().await?
        } else if keyring.reads.is_disjoint(&order.drops) {
            BTreeSet::new()
        } else {
            // This order may be what mends etcd, so it goes ahead and drops nothing.
            look().await.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_else(|_| keyring.reads.clone())
        };
        let Keyring { writes, reads } = encryption::merge(&keyring, order, &in_use);
        let secrets = reads.into_iter().map(|name| self.secret(&name, order).map(|secret| (name, secret)));
        Ok(File { writes, secrets: secrets.collect::<Result<_>>()? })
    }

    /// What a restore is to put back, where the present file could not read what the new server writes: on a node that
    /// joined with old keys, or has lost the file.
    pub fn fallback(&self, wanted: &File) -> Option<File> {
        let cannot_read =
            self.content.is_none() || wanted.writes.as_ref().is_some_and(|key| !self.file.secrets.contains_key(key));
        let writes = if self.content.is_some() { &self.file.writes } else { &wanted.writes };
        let secrets = self.file.secrets.clone().into_iter().chain(wanted.secrets.clone()).collect();
        let fallback = File { writes: writes.clone(), secrets };
        let is_needed = cannot_read && self.server.value(FLAG).is_some() && !fallback.secrets.is_empty();
        if is_needed { Some(fallback) } else { None }
    }
}

pub fn foreign_flag(server: &Manifest, own: &Path) -> Option<String> {
    let file = server.value(FLAG).filter(|file| Path::new(file) != own)?;
    Some(format!("kube-apiserver's {FLAG} names {file}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_goes_back_to_a_file_that_reads_what_the_new_server_wrote() {
        let file = |writes: &str, names: &str| File {
            writes: Some(writes.into()),
            secrets: names.chars().map(|name| (name.into(), String::new())).collect(),
        };
        let fallback = |flag: &str, found: Option<File>, wanted: File| {
            let pod = format!("spec: {{containers: [{{name: kube-apiserver, command: ['--{flag}=/a']}}]}}");
            let present = Configuration {
                server: Manifest::parse(Component::ApiServer, &pod).unwrap(),
                path: "/a".into(),
                content: found.as_ref().map(|_| Content(Vec::new())),
                file: found.unwrap_or_default(),
                foreign: None,
            };
            present.fallback(&wanted).map(|file| file.keyring())
        };
        assert_eq!(fallback(FLAG, Some(file("o", "o")), file("n", "n")), Some(file("o", "no").keyring()));
        assert_eq!(fallback(FLAG, None, file("n", "n")), Some(file("n", "n").keyring()));
        assert_eq!(fallback(FLAG, Some(file("o", "no")), file("n", "no")), None);
        assert_eq!(fallback("v", None, file("n", "n")), None);
    }
}
