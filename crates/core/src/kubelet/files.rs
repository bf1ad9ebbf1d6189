//! `kubelet.files`: what the spec may say, and where each file goes.
//!
//! Their text travels in the settings themselves, since a worker's agent may read no Secret.

use std::path::{Path, PathBuf};

use kubeturn_api::{Arg, KubeletFile, KubeletFileType, KubeletSpec, NO_SECRET_FOR_WORKERS, flag_name};
use serde_json::{Value, json};

use crate::files::{Source, Sources, is_safe_name};
use crate::limits::SIZE_LIMIT;
use crate::{items, limits, text, url};

/// The kubelet does not start without them, so they are kept out of what `kubeadm reset` deletes.
pub const FILES: &str = "/etc/kubeturn/kubelet-files";
pub const PROGRAMS: &str = "/opt/kubeturn/kubelet-programs";
/// In the kubelet's `seccomp` folder.
const PROFILES: &str = "kubeturn";
const MOST: usize = 32;

pub const TYPES: [KubeletFileType; 3] =
    [KubeletFileType::Program, KubeletFileType::File, KubeletFileType::SeccompProfile];

/// `root` is the kubelet's own folder.
pub fn folder(kind: KubeletFileType, root: &Path) -> PathBuf {
    match kind {
        KubeletFileType::File => FILES.into(),
        KubeletFileType::Program => PROGRAMS.into(),
        KubeletFileType::SeccompProfile => root.join("seccomp").join(PROFILES),
    }
}

pub fn field(name: &str) -> String {
    format!("kubelet.files[{name}]")
}

/// Leaves each file with its text or its download, and moves its flag to `extra_args`. The error starts with the field.
pub(super) fn freeze(spec: &mut KubeletSpec, sources: &Sources) -> Result<(), String> {
    if spec.files.len() > MOST {
        return Err(format!("files has {} entries; the limit is {MOST}", spec.files.len()));
    }
    spec.files.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pair) = spec.files.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(format!("files has {} twice", pair[0].name));
    }
    for file in &mut spec.files {
        let name = file.name.clone();
        if !is_safe_name(&name) {
            return Err(format!("files: '{name}' is not a plain file name"));
        }
        let blame = |why| format!("files: {name} {why}");
        freeze_content(file, sources).map_err(blame)?;
        let Some(arg) = take_flag(file).map_err(blame)? else { continue };
        match spec.extra_args.iter().find(|other| flag_name(&other.name) == arg.name) {
            Some(other) if other.value != arg.value => {
                return Err(blame(format!("has the flag {}, which is also set to {}", arg.name, other.value)));
            }
            Some(_) => {}
            None => spec.extra_args.push(arg),
        }
    }
    Ok(())
}

fn freeze_content(file: &mut KubeletFile, sources: &Sources) -> Result<(), String> {
    let given = [file.content.is_some(), file.config_map_key_ref.is_some(), file.url.is_some()];
    file.kind = Some(file.kind());
    if file.secret_key_ref.is_some() {
        return Err(NO_SECRET_FOR_WORKERS.into());
    } else if given.into_iter().filter(|given| *given).count() != 1 {
        return Err("needs exactly one of content, configMapKeyRef and url".into());
    } else if file.url.is_some() || file.sha256.is_some() {
        return freeze_download(file);
    }
    if let Some(reference) = file.config_map_key_ref.take() {
        let source = Source::ConfigMap(reference);
        match sources.texts.get(&source) {
            Some(text) => file.content = Some(text.clone()),
            None if sources.are_unread => return Ok(()),
            None => return Err(format!("is not text in {source}; a program needs url and sha256")),
        }
    }
    // Some editors start a file with a byte order mark, which neither JSON nor a script may have.
    let content = file.content.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
    if content.len() > SIZE_LIMIT {
        return Err(format!("has {} bytes; the limit is {SIZE_LIMIT}", content.len()));
    }
    limits::check_characters(&content.into()).map_err(|why| why.trim_start().to_owned())?;
    match file.kind() {
        KubeletFileType::File => {}
        KubeletFileType::Program => check_script(content)?,
        KubeletFileType::SeccompProfile => check_profile(content)?,
    }
    file.content = Some(content.into());
    Ok(())
}

fn freeze_download(file: &mut KubeletFile) -> Result<(), String> {
    let (Some(address), Some(digest)) = (&file.url, &file.sha256) else {
        return Err("needs both url and sha256, or neither".into());
    };
    if file.kind() != KubeletFileType::Program {
        return Err("has a url, which only a Program can have".into());
    }
    let digest = digest.trim().trim_start_matches("sha256:").to_ascii_lowercase();
    if digest.len() != 64 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("has a sha256 that is not 64 hex digits, as sha256sum prints them".into());
    }
    file.url = Some(url::tidy(address).map_err(|why| format!("has a url that {why}"))?);
    file.sha256 = Some(digest);
    Ok(())
}

/// The kubelet runs a provider only at a pull, so nothing else would show that it cannot start.
fn check_script(content: &str) -> Result<(), String> {
    if !content.starts_with("#!") {
        return Err("is a Program, so its text must start with a line such as #!/bin/sh".into());
    }
    if content.split('\n').next().is_some_and(|first| first.ends_with('\r')) {
        return Err("has Windows line endings, with which a script cannot start".into());
    }
    Ok(())
}

/// The runtime skips a field that it does not know, so a misspelt one would loosen the profile in silence.
fn check_profile(content: &str) -> Result<(), String> {
    let profile: Value = serde_json::from_str(content).map_err(|error| format!("is not JSON: {error}"))?;
    if !text(&profile["defaultAction"]).starts_with("SCMP_ACT_") {
        return Err("is a SeccompProfile, so it needs a defaultAction such as SCMP_ACT_ERRNO".into());
    }
    let of_profile = "defaultAction defaultErrnoRet defaultErrno architectures archMap flags listenerPath \
                      listenerMetadata syscalls";
    check_keys(&profile, of_profile)?;
    let of_rule = "names action errnoRet errno args comment includes excludes";
    items(&profile["syscalls"]).iter().try_for_each(|rule| check_keys(rule, of_rule))
}

fn check_keys(object: &Value, known: &str) -> Result<(), String> {
    let is_known = |key: &&String| known.split(' ').any(|name| name.eq_ignore_ascii_case(key));
    let unknown = object.as_object().into_iter().flatten().map(|(key, _)| key).find(|key| !is_known(key));
    unknown.map_or(Ok(()), |key| Err(format!("has the field {key:?}, which the container runtime would ignore")))
}

fn take_flag(file: &mut KubeletFile) -> Result<Option<Arg>, String> {
    let Some(name) = file.flag.take().map(|flag| flag_name(&flag)) else { return Ok(None) };
    if file.kind() == KubeletFileType::SeccompProfile {
        return Err(format!("is a SeccompProfile, which takes no flag; pods name it as {PROFILES}/{}", file.name));
    }
    let folder = folder(file.kind(), Path::new(""));
    let path = if name.ends_with("-dir") { folder } else { folder.join(&file.name) };
    Ok(Some(Arg { name, value: path.display().to_string() }))
}

/// For the section that all nodes share. A node that joins starts with its `config`, and gets its files later.
pub(crate) fn check_joining(spec: &KubeletSpec) -> Result<(), String> {
    let names_one = |value: &Value| [FILES, PROGRAMS].iter().any(|folder| json!(value).to_string().contains(folder));
    match spec.config.iter().find(|(_, value)| names_one(value)) {
        Some((key, _)) => Err(format!(
            "kubelet.config.{key} names one of kubelet.files, which a node does not have yet when it joins. Give the \
             file a flag instead, or set the field in an override"
        )),
        None => Ok(()),
    }
}

/// Whether a container of the pod runs under the delivered profile of this name.
pub fn uses_profile(pod: &Value, name: &str) -> bool {
    let spec = &pod["spec"];
    let containers = ["containers", "initContainers", "ephemeralContainers"].iter().flat_map(|list| items(&spec[list]));
    containers.chain([spec]).any(|part| {
        Path::new(text(&part["securityContext"]["seccompProfile"]["localhostProfile"]))
            == Path::new(PROFILES).join(name)
    })
}
