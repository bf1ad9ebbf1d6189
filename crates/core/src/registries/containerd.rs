//! containerd's own configuration, of which kubeturn sets one key: the folder in which it looks for registries.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

use crate::list_first;

pub const CONFIG: &str = "/etc/containerd/config.toml";
const KEY: &str = "config_path";
/// Where containerd 2 looks if the key is empty. containerd 1 then looks nowhere.
const USUAL_FOLDERS: [&str; 2] = ["/etc/containerd/certs.d", "/etc/docker/certs.d"];
/// The plugin that pulls images, by the `version` of the file. Without one, containerd 1 takes the first and 2 the last.
const PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];

/// What `containerd config dump` says of registries.
#[derive(Debug, PartialEq, Eq)]
pub struct Registries {
    /// As the key has them.
    pub folders: Vec<PathBuf>,
    /// Settings of the older kind. Beside a folder they turn the CRI off, while containerd stays up.
    inline: Vec<String>,
    /// Of the program.
    pub is_version_1: bool,
}

/// Where the registries' files go.
#[derive(Debug, PartialEq, Eq)]
pub struct Choice {
    pub folder: PathBuf,
    /// The key has to be set to it.
    pub needs_edit: bool,
    /// With that edit, containerd would begin or cease to read these.
    pub affected: Vec<PathBuf>,
}

impl Registries {
    /// `version` is the program's.
    pub fn read(dump: &str, version: &str) -> Result<Self, String> {
        let document = parse(dump)?;
        let section = PLUGINS.iter().rev().find_map(|plugin| document.get("plugins")?.get(plugin)?.get("registry"));
        let section = section.ok_or("has no section for the CRI's registries")?;
        let entries =
            |name: &str| section.get(name).and_then(Item::as_table_like).into_iter().flat_map(TableLike::iter);
        let mirrors = entries("mirrors").map(|(host, _)| format!("registry.mirrors.{host:?}"));
        let with_tls = entries("configs").filter(|(_, config)| config.get("tls").is_some());
        let folders = section.get(KEY).and_then(Item::as_str).unwrap_or_default().split(':');
        Ok(Self {
            folders: folders.filter(|folder| !folder.is_empty()).map(PathBuf::from).collect(),
            inline: mirrors.chain(with_tls.map(|(host, _)| format!("registry.configs.{host:?}.tls"))).collect(),
            is_version_1: version.trim_start_matches('v').starts_with("1."),
        })
    }

    pub fn choose(&self) -> Result<Choice, String> {
        if !self.inline.is_empty() {
            return Err(format!(
                "has {}, which containerd cannot combine with {KEY}. Move those settings to the spec or to hosts.toml \
                 files, and take them out of that file",
                list_first(3, &self.inline)
            ));
        }
        let usual = USUAL_FOLDERS.map(PathBuf::from);
        let edit = |folder: &PathBuf, affected: &[PathBuf]| {
            Ok(Choice { folder: folder.clone(), needs_edit: true, affected: affected.to_vec() })
        };
        match self.folders.as_slice() {
            [] if self.is_version_1 => edit(&usual[0], &usual[..1]),
            [] => edit(&usual[0], &usual[1..]),
            // Its transfer service takes a list for the name of one folder, and finds no mirror.
            [first, others @ ..] if !others.is_empty() && !self.is_version_1 => edit(first, others),
            [first, ..] => Ok(Choice { folder: first.clone(), needs_edit: false, affected: Vec::new() }),
        }
    }
}

/// kubeturn's edit of the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    pub path: PathBuf,
    /// `None` if there was no file.
    pub original: Option<String>,
    pub written: String,
    /// The one whose section has the key.
    plugin: String,
}

impl Edit {
    /// Changes nothing else, comments included.
    pub fn new(path: &Path, original: Option<String>, folder: &Path, is_version_1: bool) -> Result<Self, String> {
        // Every release that has the CRI v1 reads this version.
        let mut document = parse(original.as_deref().unwrap_or("version = 2\n"))?;
        let plugin = match document.get("version").and_then(Item::as_integer) {
            Some(2) => PLUGINS[1],
            Some(..2) => PLUGINS[0],
            None if is_version_1 => PLUGINS[0],
            _ => PLUGINS[2],
        };
        set(&mut document, plugin, Some(folder.display().to_string().as_str()))?;
        Ok(Self { path: path.into(), original, written: document.to_string(), plugin: plugin.into() })
    }

    /// The file without this edit. What others have changed since stays, the key included.
    pub fn take_back(&self, now: Option<&str>) -> Result<Option<String>, String> {
        let Some(now) = now else { return Ok(None) };
        if now == self.written {
            return Ok(self.original.clone());
        }
        let mut document = parse(now)?;
        let (plugin, original) = (&self.plugin, parse(self.original.as_deref().unwrap_or_default())?);
        if get(&document, plugin) == get(&parse(&self.written)?, plugin) {
            set(&mut document, plugin, get(&original, plugin))?;
            return Ok(Some(document.to_string()));
        }
        Ok(Some(now.into()))
    }
}

/// The file as it has to be to mean the same in another folder than `home`.
pub fn relocated(text: &str, home: &Path) -> Result<String, String> {
    let mut document = parse(text)?;
    for import in document.get_mut("imports").and_then(Item::as_array_mut).into_iter().flat_map(|all| all.iter_mut()) {
        *import = home.join(import.as_str().unwrap_or_default()).display().to_string().into();
    }
    Ok(document.to_string())
}

/// Why the CRI did not start, if a log says so. containerd itself carries on without it.
pub fn cri_failure(log: &str) -> Option<String> {
    let is_of_cri = |line: &str| ["io.containerd.grpc.v1.cri", "io.containerd.cri."].iter().any(|id| line.contains(id));
    let line = log.lines().find(|line| line.contains("failed to load plugin") && is_of_cri(line))?;
    Some(line.split_once("error=").map_or(line, |(_, error)| error).into())
}

/// The parser's own message would quote a line, which may hold a password.
fn parse(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|error: toml_edit::TomlError| format!("is not TOML: {}", error.message()))
}

fn get<'a>(document: &'a DocumentMut, plugin: &str) -> Option<&'a str> {
    document.get("plugins")?.get(plugin)?.get("registry")?.get(KEY)?.as_str()
}

fn set(document: &mut DocumentMut, plugin: &str, folder: Option<&str>) -> Result<(), String> {
    let path = ["plugins", plugin, "registry"];
    let mut section: &mut dyn TableLike = document.as_table_mut();
    for name in path {
        let mut new = Table::new();
        new.set_implicit(true);
        if !section.contains_key(name) {
            section.insert(name, Item::Table(new));
        }
        section =
            section.get_mut(name).and_then(Item::as_table_like_mut).ok_or(format!("has a {name} that is no table"))?;
    }
    match (folder, section.get_mut(KEY)) {
        (Some(folder), Some(present)) => *present = value(folder),
        (Some(folder), None) => drop(section.insert(KEY, value(folder))),
        (None, _) => drop(section.remove(KEY)),
    }
    Ok(())
}
