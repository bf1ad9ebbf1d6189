//! The specs that simulated users apply, and the values in them that the simulated machines react to.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kubeturn_api::{Arg, ClusterConfigSpec, Component, ObjectRef, SecretsEncryption, Settings, Subject};
use kubeturn_core::revision::Revision;
use kubeturn_core::yaml;
use serde_json::{Value, json};

/// The value that brings out a host's [`Flaw`](crate::Flaw).
pub const BAD: &str = "bad";

/// An addon's file or pod template with this in it passes a rehearsal, and then crashes its pods.
pub const BAD_ADDRESS: &str = "192.0.2.66";
/// One with this in it crashes the canary too.
pub const UNUSABLE_ADDRESS: &str = "192.0.2.99";
/// Gives the workers with the label `size=l` more pods.
pub const LARGE: &str =
    "overrides: [{name: l, nodeSelector: {matchLabels: {size: l}}, kubelet: {config: {maxPods: 250}}}]";
/// The one Deployment that `rollout.waitFor` can find.
pub(crate) const AWAITED: &str = "workload";

/// # Panics
///
/// If the text is not a spec in YAML.
pub fn parse(text: &str) -> ClusterConfigSpec {
    serde_json::from_value(yaml::parse(text).expect("valid YAML")).expect("a spec")
}

/// Sets one flag, so its value tells revisions apart.
pub fn setting(components: &[Component], value: &str) -> ClusterConfigSpec {
    let mut spec = ClusterConfigSpec::default();
    for component in components {
        let args = match component {
            Component::Etcd => &mut spec.etcd.local.extra_args,
            Component::ApiServer => &mut spec.api_server.component.extra_args,
            Component::ControllerManager => &mut spec.controller_manager.extra_args,
            Component::Scheduler => &mut spec.scheduler.extra_args,
            Component::Kubelet => &mut spec.kubelet.extra_args,
        };
        args.push(Arg { name: "v".into(), value: value.into() });
    }
    spec
}

pub fn awaited() -> ObjectRef {
    ObjectRef {
        api_version: "apps/v1".into(),
        kind: "Deployment".into(),
        namespace: Some("default".into()),
        name: AWAITED.into(),
    }
}

pub fn good() -> ClusterConfigSpec {
    setting(&[Component::Etcd, Component::ApiServer], "good")
}

pub fn bad() -> ClusterConfigSpec {
    setting(&[Component::ApiServer], BAD)
}

pub fn encrypted(version: u32) -> ClusterConfigSpec {
    let wish = SecretsEncryption { enabled: true, key_version: Some(version) };
    ClusterConfigSpec { secrets_encryption: Some(wish), ..ClusterConfigSpec::default() }
}

/// Asks for the subject's next key, or for a new endpoint.
pub fn rotating(subject: Subject, version: u32) -> ClusterConfigSpec {
    parse(&match subject {
        Subject::EtcdCa => format!("certificates: {{authorities: {{etcd: {{keyVersion: {version}}}}}}}"),
        Subject::FrontProxyCa => format!("certificates: {{authorities: {{frontProxy: {{keyVersion: {version}}}}}}}"),
        Subject::ServiceAccountKey => format!("serviceAccountKey: {{keyVersion: {version}}}"),
        Subject::ClusterCa => format!("certificates: {{authorities: {{kubernetes: {{keyVersion: {version}}}}}}}"),
        Subject::Endpoint => format!("controlPlaneEndpoint: api{version}.example:6443"),
    })
}

pub fn decrypted() -> ClusterConfigSpec {
    let wish = SecretsEncryption { enabled: false, key_version: None };
    ClusterConfigSpec { secrets_encryption: Some(wish), ..ClusterConfigSpec::default() }
}

/// # Panics
///
/// If the spec is invalid.
pub fn settings(spec: &ClusterConfigSpec) -> Settings {
    Revision::freeze(spec).expect("a valid spec").settings
}

/// How many of these workers the spec allows to be unavailable.
pub(crate) fn budget(spec: &ClusterConfigSpec, workers: usize) -> usize {
    let allowed = match &spec.rollout.workers.max_unavailable {
        Some(IntOrString::Int(count)) => usize::try_from(*count).unwrap_or(0),
        Some(IntOrString::String(percent)) => workers * percent.trim_end_matches('%').parse().unwrap_or(0) / 100,
        None => workers / 10,
    };
    allowed.max(1)
}

pub(crate) fn kubelet_as_found() -> Value {
    json!({"kind": "KubeletConfiguration"})
}

pub(crate) fn is_bad(settings: &Settings) -> bool {
    settings.control_plane.values().flat_map(|section| &section.extra_args).any(|arg| arg.value == BAD)
}

/// One component has the flag already, so that there is an original to put back.
pub(crate) fn kubeadm_as_found() -> Value {
    json!({
        "apiServer": {"extraArgs": [{"name": "v", "value": "found"}]},
        "controllerManager": {},
        "scheduler": {},
        "etcd": {"local": {}},
    })
}

pub fn at_version(version: &str) -> ClusterConfigSpec {
    ClusterConfigSpec { kubernetes_version: Some(version.into()), ..ClusterConfigSpec::default() }
}

/// An addon's `patches`, with these fields of the pod's spec.
pub fn pod_patch(fields: &str) -> String {
    format!("patches: [{{patch: {{spec: {{template: {{spec: {{{fields}}}}}}}}}}}]")
}

/// The same with a resolver's address.
pub fn resolver_patch(address: &str) -> String {
    pod_patch(&format!("dnsConfig: {{nameservers: [{address}]}}"))
}
