//! What cannot change on a running cluster.

use std::path::Path;

use kubeturn_api::locked::{self, refusal};
use serde_json::Value;

use super::{Change, replaced};
use crate::items;
use crate::manifest::{Manifest, Mount};

const POD_FIELDS: [&str; 7] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/labels/component",
    "/metadata/labels/tier",
    "/spec/hostNetwork",
];

pub(super) fn check(change: &mut Change) {
    let Change { before, after, .. } = *change;
    for locked in locked::FLAGS.iter().filter(|locked| locked.component == after.component) {
        for flag in locked.flags {
            if change.alters(flag) {
                change.refuse(flag, refusal(locked.reason, locked.instead));
            }
        }
    }
    for (_, volume) in locked::VOLUMES.iter().filter(|(owner, _)| *owner == after.component) {
        if before.mounts().iter().any(|mount| mount.name == *volume && displaced(mount, before, after)) {
            change.refuse(volume, refusal(locked::VOLUME_REASON, locked::VOLUME_INSTEAD));
        }
    }
    if before.container()["image"] != after.container()["image"] || before.program() != after.program() {
        change.refuse("image", refusal("the image and program set the version", "Set kubernetesVersion"));
    }
    if change.introduces(uses_api_objects) {
        change.refuse(
            "patches",
            "refer to a Secret, ConfigMap, claim or service account, which a static pod cannot use. Mount a host path",
        );
    }
    let annotations = before.pod["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    let kubeadms = annotations.filter(|key| key.starts_with("kubeadm.kubernetes.io/"));
    let kubeadms = kubeadms.map(|key| format!("/metadata/annotations/{}", key.replace('/', "~1")));
    for field in POD_FIELDS.map(String::from).into_iter().chain(kubeadms) {
        if before.pod.pointer(&field) != after.pod.pointer(&field) {
            let why = refusal("kubeadm and kubeturn find and reach the pod by it", "Leave it out of the patch");
            change.refuse(&field[1..].replace('/', ".").replace("~1", "/"), why);
        }
    }
}

/// Whether the mount moved, or another now hides something in it that the component uses.
fn displaced(mount: &Mount, before: &Manifest, after: &Manifest) -> bool {
    let flags = before.flag_names();
    let used: Vec<_> = flags.iter().flat_map(|flag| before.values(flag)).collect();
    let mut used = used.iter().map(Path::new).filter(|path| path.starts_with(&mount.path));
    let old = before.mounts();
    let covers_data = |new: &Mount| new.path.starts_with(&mount.path) && !old.contains(new);
    replaced(mount, after)
        || after.mount_of(&mount.path).is_some_and(|now| now.read_only != mount.read_only)
        || used.any(|path| before.host_path(path) != after.host_path(path))
        || (mount.name == "etcd-data" && after.mounts().iter().any(covers_data))
}

fn uses_api_objects(manifest: &Manifest) -> bool {
    let spec = &manifest.pod["spec"];
    let has = |value: &Value, keys: &[&str]| keys.iter().any(|key| !value[key].is_null());
    let mut containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    has(spec, &["serviceAccountName", "serviceAccount", "imagePullSecrets"])
        || items(&spec["volumes"])
            .iter()
            .any(|volume| has(volume, &["secret", "configMap", "projected", "persistentVolumeClaim"]))
        || containers.any(|container| {
            has(container, &["envFrom"])
                || items(&container["env"])
                    .iter()
                    .any(|env| has(&env["valueFrom"], &["secretKeyRef", "configMapKeyRef"]))
        })
}
