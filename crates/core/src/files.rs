//! Files in the spec: where their content comes from, and where they go on a node.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use kubeturn_api::{
    Arg, ClusterConfigSpec, Component, ComponentSpec, File, FrozenFile, HostPathMount, KeyRef, PathType, Settings,
};
use sha2::{Digest, Sha256};

use crate::overrides::all_layers;
use crate::salt::Salt;

pub const FILE_LIMIT: usize = 256 << 10;
/// One Secret carries them all, and holds at most 1 MiB.
pub const TOTAL_LIMIT: usize = 768 << 10;
pub(crate) const VOLUME: &str = "kubeturn-files";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ConfigMap(KeyRef),
    Secret(KeyRef),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(reference) => write!(f, "the ConfigMap {}", reference.name),
            Self::Secret(reference) => write!(f, "the Secret {}", reference.name),
        }
    }
}

/// All that a decision needs to know about some content, so that no secret enters one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub digest: String,
    pub size: usize,
}

impl Fingerprint {
    pub fn of(content: &[u8]) -> Self {
        Self { digest: format!("{:x}", Sha256::digest(content)), size: content.len() }
    }
}

/// What a spec's files and variables depend on outside the spec.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Each reference's content, or what is missing.
    pub found: BTreeMap<Source, Result<Fingerprint, String>>,
    /// The content of those ConfigMap keys that hold text.
    pub texts: BTreeMap<Source, String>,
    /// There was no cluster to ask.
    pub are_unread: bool,
    /// kubeadm's `certificatesDir`.
    pub pki: PathBuf,
    /// The cluster's, if any content comes from a Secret.
    pub salt: Option<Salt>,
}

impl Sources {
    /// Where no reference can be read, each counts as an empty file.
    pub fn unread(spec: &ClusterConfigSpec, pki: PathBuf) -> Self {
        let found = references(spec).map(|(_, source)| (source, Ok(Fingerprint::of(&[])))).collect();
        Self { found, are_unread: true, pki, ..Self::default() }
    }
}

fn source(file: &File) -> Option<Source> {
    file.config_map_key_ref.clone().map(Source::ConfigMap).or(file.secret_key_ref.clone().map(Source::Secret))
}

pub fn all(spec: &ClusterConfigSpec) -> Vec<File> {
    sections(spec).flat_map(|(_, section)| section.files).collect()
}

/// Each with the field that has it, as a message starts.
pub fn references(spec: &ClusterConfigSpec) -> impl Iterator<Item = (String, Source)> {
    let of_kubelets = layers(spec).flat_map(|(prefix, layer)| {
        layer.kubelet.files.into_iter().filter_map(move |file| {
            Some((format!("{prefix}kubelet.files: {}", file.name), Source::ConfigMap(file.config_map_key_ref?)))
        })
    });
    let of_pods = sections(spec).flat_map(|(path, section)| {
        let files = section.files.iter().filter_map(|f| Some((format!("{path}.files: {}", f.name), source(f)?)));
        let variables = section
            .extra_envs
            .iter()
            .filter_map(|env| Some((format!("{path}.extraEnvs: {}", env.name), Source::Secret(env.secret()?.clone()))));
        files.chain(variables).collect::<Vec<_>>()
    });
    of_pods.chain(of_kubelets)
}

/// The spec and each of its overrides, with the start of their fields' paths.
fn layers(spec: &ClusterConfigSpec) -> impl Iterator<Item = (String, ClusterConfigSpec)> {
    let overrides = spec.overrides.iter().map(|entry| (format!("overrides[{}].", entry.name), entry.layer()));
    std::iter::once((String::new(), spec.clone())).chain(overrides)
}

/// Every static pod's section, those in overrides too, with its path.
fn sections(spec: &ClusterConfigSpec) -> impl Iterator<Item = (String, ComponentSpec)> {
    layers(spec).flat_map(|(prefix, layer)| {
        Component::ALL.map(|component| (format!("{prefix}{}", component.section()), layer.component(component)))
    })
}

/// The same on the node and in the container. kubeadm gives etcd no extra volumes, so its files go beside its certificates.
pub fn folder(component: Component, pki: &Path) -> PathBuf {
    match component {
        Component::Etcd => pki.join("etcd/kubeturn"),
        _ => Path::new("/etc/kubernetes/kubeturn").join(component.name()),
    }
}

/// One path element that is not hidden. A node checks this again, whatever the schema did.
pub fn is_safe_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with(['.', '-'])
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

pub fn digests(settings: &Settings) -> impl Iterator<Item = &String> {
    let by_component =
        all_layers(settings).flat_map(|layer| layer.files.values().chain(layer.secret_variables.values()));
    by_component.flat_map(BTreeMap::values).map(|content| &content.digest)
}

/// Those of files that did not come from a Secret.
pub fn public_digests(settings: &Settings) -> impl Iterator<Item = &String> {
    let files = all_layers(settings).flat_map(|layer| layer.files.values()).flat_map(BTreeMap::values);
    files.filter(|file| !file.secret).map(|file| &file.digest)
}

/// The first reference that leads nowhere.
pub fn missing(spec: &ClusterConfigSpec, sources: &Sources) -> Option<String> {
    references(spec).find_map(|(field, source)| {
        let why = sources.found.get(&source)?.as_ref().err()?;
        Some(format!("{field} cannot be read: {why}"))
    })
}

/// Turns a section's files into the volume and flags that kubeadm can carry. Adds their sizes to `total`.
pub(crate) fn freeze(
    component: Component,
    section: &mut ComponentSpec,
    sources: &Sources,
    total: &mut usize,
) -> Result<BTreeMap<String, FrozenFile>, String> {
    let folder = folder(component, &sources.pki);
    let mut frozen = BTreeMap::new();
    for file in std::mem::take(&mut section.files) {
        let name = &file.name;
        let given = [file.content.is_some(), file.config_map_key_ref.is_some(), file.secret_key_ref.is_some()];
        if !is_safe_name(name) {
            return Err(format!("files: '{name}' is not a plain file name"));
        } else if given.into_iter().filter(|given| *given).count() != 1 {
            return Err(format!("files: {name} needs exactly one of content, configMapKeyRef and secretKeyRef"));
        }
        let content = match (&file.content, source(&file).and_then(|source| sources.found.get(&source))) {
            (Some(text), _) => Fingerprint::of(text.as_bytes()),
            (None, Some(Ok(found))) => found.clone(),
            (None, _) => return Err(format!("files: {name} cannot be read")),
        };
        *total += content.size;
        if content.size > FILE_LIMIT {
            return Err(format!("files: {name} has {} bytes; the limit is {FILE_LIMIT}", content.size));
        } else if *total > TOTAL_LIMIT {
            return Err(format!("files: with {name}, all files have {total} bytes; the limit is {TOTAL_LIMIT}"));
        }
        let entry = FrozenFile { digest: content.digest, secret: file.secret_key_ref.is_some() };
        if frozen.insert(name.clone(), entry).is_some() {
            return Err(format!("files has {name} twice"));
        }
        section
            .extra_args
            .extend(file.flag.map(|flag| Arg { name: flag, value: folder.join(name).display().to_string() }));
    }
    if !frozen.is_empty() && component != Component::Etcd {
        // The folder and not each file, since a single-file mount keeps the old content after a rename.
        let path = folder.display().to_string();
        section.extra_volumes.push(HostPathMount {
            name: VOLUME.into(),
            host_path: path.clone(),
            mount_path: path,
            read_only: true,
            path_type: Some(PathType::DirectoryOrCreate),
        });
    }
    Ok(frozen)
}
