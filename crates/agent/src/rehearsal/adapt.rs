//! The few changes to a manifest that a control plane of one empty member needs.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::{items, text};
use serde_json::{Value, json};

use super::{Participant, Scenario, root};
use crate::proofs::rehearsed::TOKENS;

pub fn set(manifest: &mut Manifest, flag: &str, value: &str) {
    manifest.set_flag(flag, &[format!("--{flag}={value}")]);
}

pub fn for_sandbox(scenario: &Scenario, participant: &Participant, pod: &Value) -> Manifest {
    let mut manifest = Manifest { component: participant.component, pod: pod.clone() };
    resolve_variables(scenario, &mut manifest);
    if participant.component == Component::Etcd {
        let name = manifest.value("name").unwrap_or_default();
        let alone: Vec<_> =
            manifest.elements("initial-advertise-peer-urls").iter().map(|url| format!("{name}={url}")).collect();
        set(&mut manifest, "initial-cluster", &alone.join(","));
        set(&mut manifest, "initial-cluster-state", "new");
    } else if let (Component::ApiServer, Some(etcd)) = (participant.component, scenario.present(Component::Etcd)) {
        set(&mut manifest, "etcd-servers", &etcd.elements("advertise-client-urls").join(","));
        manifest.set_flag("etcd-servers-overrides", &[]);
    } else if let Some(Value::Object(container)) = manifest.container_mut()
        && participant.component == Component::Scheduler
        && !scenario.has_etcd
    {
        // It is ready only once it has heard from an API server.
        container.remove("readinessProbe");
    }
    if participant.component == Component::ControllerManager {
        lift_rate_limit(&mut manifest);
    }
    manifest
}

/// At its default rate, the controller manager takes 5 s to make the accounts that a real cluster has already. A rate
/// that someone has set is rehearsed as it is.
fn lift_rate_limit(manager: &mut Manifest) {
    const FLAGS: [&str; 2] = ["kube-api-qps", "kube-api-burst"];
    if FLAGS.iter().all(|flag| manager.value(flag).is_none()) {
        for flag in FLAGS {
            set(manager, flag, "500");
        }
    }
}

/// Lets the proofs into an API server that will run in `root`, beside any tokens of its own.
pub fn admit_proofs(root: &Path, server: &mut Manifest) -> Result<()> {
    const FLAG: &str = "token-auth-file";
    const FILE: &str = "/kubeturn-tokens.csv";
    let mut tokens = TOKENS.as_bytes().to_vec();
    if let Some(own) = server.value(FLAG).filter(|path| !path.is_empty()) {
        // If it cannot be read, the server is left to say so.
        let Ok(own) = fs::read(root::inside(root, Path::new(&server.expand(&own)))?) else { return Ok(()) };
        tokens.extend(own);
    }
    fs::write(root::inside(root, Path::new(FILE))?, tokens)?;
    set(server, FLAG, FILE);
    Ok(())
}

/// Fills in what the kubelet would take from the pod. A resource's value is left unset.
fn resolve_variables(scenario: &Scenario, manifest: &mut Manifest) {
    let resolve = |env: &Value| {
        let value = match text(&env["valueFrom"]["fieldRef"]["fieldPath"]) {
            _ if env["valueFrom"].is_null() => return Some(env.clone()),
            "" => return None,
            "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => scenario.address.clone(),
            "metadata.namespace" => "kube-system".into(),
            "metadata.name" => format!("{}-{}", manifest.component, scenario.node),
            _ => scenario.node.clone(),
        };
        Some(json!({"name": env["name"], "value": value}))
    };
    let resolved = items(&manifest.container()["env"]).iter().filter_map(resolve).collect();
    if let Some(container) = manifest.container_mut() {
        container["env"] = resolved;
    }
}
