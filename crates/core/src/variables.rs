//! Variables from Secrets. A static pod cannot read a Secret, so the value travels like a file's content, and each node
//! writes it into its own manifest.

use std::collections::BTreeMap;

use kubeturn_api::{ComponentSpec, EnvVar, FrozenFile, Settings};

use crate::files::{Source, Sources, TOTAL_LIMIT};
use crate::kubeadm::{Entries, List};

/// As for a value in the spec.
const VALUE_LIMIT: usize = 8192;

/// Adds their sizes to `total`.
pub(crate) fn freeze(
    section: &ComponentSpec,
    sources: &Sources,
    total: &mut usize,
) -> Result<BTreeMap<String, FrozenFile>, String> {
    let mut frozen = BTreeMap::new();
    for env in &section.extra_envs {
        let (name, Some(reference)) = (&env.name, env.secret()) else { continue };
        let Some(Ok(value)) = sources.found.get(&Source::Secret(reference.clone())) else {
            return Err(format!("extraEnvs: {name} cannot be read"));
        };
        *total += value.size;
        if value.size > VALUE_LIMIT {
            return Err(format!("extraEnvs: {name} has {} bytes; the limit is {VALUE_LIMIT}", value.size));
        } else if *total > TOTAL_LIMIT {
            return Err(format!(
                "extraEnvs: with {name}, all files and secret variables have {total} bytes; the limit is {TOTAL_LIMIT}"
            ));
        }
        frozen.insert(name.clone(), FrozenFile { digest: value.digest.clone(), secret: true });
    }
    Ok(frozen)
}

pub fn secret_names(section: &ComponentSpec) -> impl Iterator<Item = &String> {
    section.extra_envs.iter().filter(|env| env.secret().is_some()).map(|env| &env.name)
}

/// One node's settings with the values in place. `content` gives the bytes for a digest.
pub fn fill<'a>(settings: &Settings, content: impl Fn(&str) -> Option<&'a [u8]>) -> Result<Settings, String> {
    let mut filled = settings.clone();
    for (component, section) in &mut filled.control_plane {
        for env in section.extra_envs.iter_mut().filter(|env| env.secret().is_some()) {
            let blame = |why| format!("{}.extraEnvs: {} {why}", component.section(), env.name);
            let frozen = settings.secret_variables.get(component).and_then(|all| all.get(&env.name));
            let bytes = frozen.and_then(|frozen| content(&frozen.digest));
            let bytes = bytes.ok_or_else(|| blame("is no longer in the revision's Secret"))?;
            let value = str::from_utf8(bytes).ok().filter(|value| !value.contains('\0'));
            let value = value.ok_or_else(|| blame("must be UTF-8 text with no NUL"))?;
            (env.value, env.value_from) = (literal(value), None);
        }
    }
    Ok(filled)
}

/// The kubelet expands `$(NAME)` and `$$` in a value, and a Secret's is meant as it stands.
fn literal(value: &str) -> String {
    if value.contains("$(") || value.contains("$$") { value.replace('$', "$$") } else { value.into() }
}

/// For checks that have no Secret at hand. The value is unknown, like one that comes from the pod.
pub fn without_secret(env: &EnvVar) -> EnvVar {
    match env.secret() {
        Some(_) => EnvVar { name: env.name.clone(), value: format!("$({})", env.name), value_from: None },
        None => env.clone(),
    }
}

/// What `kubeadm-config` held for a variable that now comes from a Secret was probably that secret.
pub(crate) fn forget_published(remembered: &mut [Entries], settings: &Settings) {
    for entries in remembered.iter_mut().filter(|entries| entries.list == List::ExtraEnvs) {
        if settings.secret_variables.get(&entries.component).is_some_and(|all| all.contains_key(&entries.name)) {
            entries.values.clear();
        }
    }
}
