//! Names the settings in which two revisions differ, for the history.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Arg, Settings};
use serde_json::{Value, json};

use crate::document::tree;
use crate::{files, items, kubelet, registries, text};

/// In the spec's terms.
pub fn changed(old: &Settings, new: &Settings) -> Vec<String> {
    let (old, new) = (by_name(old), by_name(new));
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}

fn by_name(settings: &Settings) -> BTreeMap<String, Vec<Value>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    let mut add = |name: String, value: Value| all.entry(name).or_default().push(value);
    let flags = |extra: &[Arg], removed: &[String]| -> Vec<(String, Value)> {
        let extra = extra.iter().map(|arg| (arg.name.clone(), json!(arg.value)));
        extra.chain(removed.iter().map(|name| (name.clone(), Value::Null))).collect()
    };
    for (component, spec) in &settings.control_plane {
        let (section, lists) = (component.section(), json!(spec));
        for (name, value) in flags(&spec.extra_args, &spec.remove_args) {
            add(format!("{section}.{name}"), value);
        }
        for list in ["extraEnvs", "extraVolumes", "removeEnvs", "removeVolumes"] {
            for entry in items(&lists[list]).iter().filter(|entry| entry["name"] != files::VOLUME) {
                add(format!("{section}.{list}[{}]", entry.as_str().unwrap_or(text(&entry["name"]))), entry.clone());
            }
        }
        for patch in &spec.patches {
            add(format!("{section}.patches"), json!(patch));
        }
    }
    for (list, contents) in [("files", &settings.files), ("extraEnvs", &settings.secret_variables)] {
        for (component, named) in contents {
            for (name, content) in named {
                add(format!("{}.{list}[{name}]", component.section()), json!(content));
            }
        }
    }
    for (certificate, names) in &settings.certificate_names {
        add(format!("{}.{}", certificate.component().section(), certificate.list()), json!(names));
    }
    for (name, value) in flags(&settings.kubelet.extra_args, &settings.kubelet.remove_args) {
        add(format!("kubelet.{name}"), value);
    }
    for file in &settings.kubelet.files {
        add(kubelet::files::field(&file.name), json!(file));
    }
    for registry in &settings.container_runtime.registries {
        add(registries::field(&registry.host), json!(registry));
    }
    for (subject, version) in &settings.rotation.versions {
        add(subject.field().into(), json!(version));
    }
    let release = settings.release.as_ref();
    let others = json!({
        "kubernetesVersion": release.map(|release| release.version),
        "upgrade": {
            "binaries": {"baseURL": release.map(|release| &release.base_url)},
            "emulate": release.and_then(|release| release.skips_trial.then_some(false)),
        },
        "controlPlaneEndpoint": settings.rotation.endpoint,
        "kubelet": {"config": settings.kubelet.config},
        "hardening": settings.hardening,
        "kubeProxy": settings.kube_proxy,
        "coreDNS": settings.core_dns,
        "secretsEncryption": settings.secrets_encryption,
        "certificates": {"kubeletServing": settings.kubelet_serving.then_some(true)},
    });
    for (path, value) in others.as_object().into_iter().flat_map(tree::leaves).filter(|(_, value)| !value.is_null()) {
        add(path.join("."), value.clone());
    }
    for (position, entry) in settings.overrides.iter().enumerate() {
        add(format!("overrides[{}]", entry.name), json!([position, entry.selector]));
        for (name, values) in by_name(&entry.settings) {
            add(format!("overrides[{}].{name}", entry.name), values.into());
        }
    }
    all
}
