//! The API server's encryption configuration on this node.

pub mod chores;
mod keys;
mod purge;
mod stored;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{
    Component, Difference, KeyOrder, KeyReport, KeyState, Keyring, MOST_KEYS, Order, Outcome, Task, one_line,
};
use kubeturn_core::encryption::file::File;
use kubeturn_core::encryption::{self, FIELD, FLAG, left_alone};
use kubeturn_core::manifest::{Manifest, Plan};

use crate::host::node::{Node, read_manifest};
use crate::transaction::{Disk, FileChange, FileKind, RealDisk, Setback};
use crate::{Content, host};
use keys::Keys;
use stored::Stored;

struct Present {
    server: Manifest,
    path: PathBuf,
    content: Option<Content>,
    /// Empty if there is none, or it is not kubeturn's.
    file: File,
    foreign: Option<String>,
}

impl Present {
    fn read(node: &Node) -> Result<Self> {
        let (server, _) = read_manifest(Component::ApiServer)?;
        let path = encryption::path(&node.pki);
        let content = RealDisk.read(&path).with_context(|| format!("cannot read {}", path.display()))?.map(Content);
        let file = content.as_ref().map(|content| File::parse(&content.0));
        let edited = matches!(file, Some(None)).then(|| format!("{} has been edited", path.display()));
        let foreign = foreign_flag(&server, &path).or(edited).map(|why| one_line(&why));
        Ok(Self { server, path, content, file: file.flatten().unwrap_or_default(), foreign })
    }

    /// Whether the manifest names the file if there is one, and the process has read it since it last changed.
    async fn is_loaded(&self, node: &Node) -> Result<bool> {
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

    async fn state(&self, node: &Node, order: &KeyOrder) -> Result<KeyState> {
        let (keys, keyring) = (Keys::of_node()?, self.file.keyring());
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

    fn secret(&self, name: &str, order: &KeyOrder) -> Result<String> {
        let keys = Keys::of_node()?;
        let sent = || order.sealed.iter().filter(|sealed| sealed.name == name).find_map(|sealed| keys.unseal(sealed));
        let secret = self.file.secrets.get(name).cloned().or_else(|| keys.kept(name)).or_else(sent);
        secret.with_context(|| format!("this node does not have the key {name}"))
    }

    async fn wanted(&self, order: &KeyOrder) -> Result<File> {
        let keyring = self.file.keyring();
        // A server whose file has gone has keys that nothing else here knows of.
        let has_lost_file = self.content.is_none() && self.server.value(FLAG).is_some();
        let look = async || Stored::open("secrets")?.keys_in_use().await;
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
    fn fallback(&self, wanted: &File) -> Option<File> {
        let is_blind =
            self.content.is_none() || wanted.writes.as_ref().is_some_and(|key| !self.file.secrets.contains_key(key));
        let writes = if self.content.is_some() { &self.file.writes } else { &wanted.writes };
        let secrets = self.file.secrets.clone().into_iter().chain(wanted.secrets.clone()).collect();
        let fallback = File { writes: writes.clone(), secrets };
        (is_blind && self.server.value(FLAG).is_some() && !fallback.secrets.is_empty()).then_some(fallback)
    }
}

fn foreign_flag(server: &Manifest, own: &Path) -> Option<String> {
    let file = server.value(FLAG).filter(|file| Path::new(file) != own)?;
    Some(format!("kube-apiserver's {FLAG} names {file}"))
}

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
        let (keys, FileChange { path, mode, old, new, .. }) = (Keys::of_node()?, &self.file);
        let mut files = [old, new].into_iter().flatten().filter_map(|content| File::parse(&content.0));
        files.try_for_each(|file| keys.keep(&file.secrets))?;
        if let Some(fallback) = old.as_ref().filter(|_| self.has_fallback) {
            path.parent().map_or(Ok(()), host::lasting_folder)?;
            RealDisk.replace(path, &fallback.0, *mode).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

/// `None` if it leaves it as it is.
pub async fn plan(node: &Node, order: &Order) -> Result<Option<Rekeying>, Setback> {
    let is_named = order.settings.secrets_encryption.is_some() && order.task != Task::Undo;
    if !is_named && order.keys.is_none() {
        return Ok(None);
    }
    let present = Present::read(node)?;
    let keys = match (&present.foreign, &order.keys) {
        (Some(why), _) if is_named => return Err(Setback::new(Outcome::Refused, left_alone(why))),
        (None, Some(keys)) => keys,
        _ => return Ok(None),
    };
    let deferred = |error| Setback::new(Outcome::Deferred, format!("{FIELD}: {error:#}"));
    let wanted = present.wanted(keys).await.map_err(deferred)?;
    if wanted == present.file && present.is_loaded(node).await.map_err(deferred)? {
        return Ok(None);
    }
    let files = [present.fallback(&wanted), Some(wanted.clone()).filter(|file| !file.secrets.is_empty())];
    let [fallback, new] = files.map(|file| file.map(|file| file.render().map(Content::from)).transpose());
    let (fallback, new) = (fallback.context("cannot write the keys")?, new.context("cannot write the keys")?);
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

/// No waiver lets the rest of a spec take the flag from kubeturn, or bring back another one beside the section.
pub fn protect(node: &Node, order: &Order, plan: &mut Plan) -> Result<(), Setback> {
    let own = encryption::path(&node.pki);
    let is_ours = |server: &Manifest| server.value(FLAG).is_some_and(|file| Path::new(&file) == own);
    let why = match foreign_flag(&plan.after, &own) {
        _ if is_ours(&plan.before) && !is_ours(&plan.after) => {
            set_flag(&mut plan.after, Some(&own));
            format!("apiServer.{FLAG} belongs to {FIELD}. Set {FIELD}.enabled to false first, which decrypts the data")
        }
        Some(why) if order.settings.secrets_encryption.is_some() => left_alone(&why),
        _ => return Ok(()),
    };
    if order.task == Task::Undo { Ok(()) } else { Err(Setback::new(Outcome::Refused, why)) }
}

pub fn set_flag(server: &mut Manifest, file: Option<&PathBuf>) {
    server.set_flag(FLAG, file.map(|file| format!("--{FLAG}={}", file.display())).as_slice());
}

/// The keys in a configuration, for a redactor.
pub fn secrets_in(content: &Content) -> impl Iterator<Item = String> + use<> {
    File::parse(&content.0).unwrap_or_default().secrets.into_values()
}

/// `None` unless the order is about keys.
pub async fn report(node: &Node, order: &Order) -> Option<KeyReport> {
    let keys = order.keys.as_ref()?;
    let state = async { Present::read(node)?.state(node, keys).await }.await;
    let state = state.inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
    Some(KeyReport { state, ..KeyReport::default() })
}

pub async fn drift(node: &Node, order: &Order) -> Result<Option<Difference>> {
    let Some(keys) = &order.keys else { return Ok(None) };
    let present = Present::read(node)?;
    let found = match (&present.foreign, present.file.keyring()) {
        (Some(why), _) => format!("hand-made ({why})"),
        (None, keyring) if keyring != keys.keyring => keyring.to_string(),
        _ if !present.is_loaded(node).await? => "not what kube-apiserver has read".into(),
        _ => return Ok(None),
    };
    Ok(Some(Difference::new(FIELD, &keys.keyring.to_string(), &found)))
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
            let present = Present {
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
