//! The CRDs: the derived schemas, plus the rules that let `kubectl apply` refuse what cannot change.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{ClusterConfig, Component, NO_SECRET_FOR_WORKERS, NodeState, locked, names};

const ROOT: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The definitions of `ClusterConfig` and `NodeState`.
pub fn crds() -> [Value; 2] {
    let mut config = json!(ClusterConfig::crd());
    if let Some(root) = config.pointer_mut(ROOT) {
        let only_name = format!("a cluster has one ClusterConfig, named '{}'", names::CLUSTER);
        add_rule(
            root,
            "",
            json!({"rule": format!("self.metadata.name == '{}'", names::CLUSTER), "message": only_name}),
        );
        // Flux reads a missing generation as "no controller needed" and would call a new resource healthy.
        root["properties"]["status"]["default"] = json!({"observedGeneration": -1});
        // A file that ends in a bare `spec:` is an empty spec.
        root["properties"]["spec"]["default"] = json!({});
        root["required"] = json!([]);
        for component in Component::ALL.into_iter().chain([Component::Kubelet]) {
            let section = format!("properties/{}", component.section().replace('.', "/properties/"));
            if let Some(section) = root.pointer_mut(&format!("/properties/spec/{section}")) {
                lock(section, component);
            }
            if let Some(section) = root.pointer_mut(&format!("/properties/spec/properties/overrides/items/{section}")) {
                lock_override(section, component);
            }
        }
        let message = format!("a file {NO_SECRET_FOR_WORKERS}");
        for layer in ["/properties/spec", "/properties/spec/properties/overrides/items"] {
            let rule = json!({"rule": "!has(self.secretKeyRef)", "message": message});
            add_rule(root, &format!("{layer}/properties/kubelet/properties/files/items"), rule);
        }
    }
    [config, json!(NodeState::crd())]
}

fn lock(section: &mut Value, component: Component) {
    for locked in locked::FLAGS.iter().filter(|locked| locked.component == component) {
        let why = locked::refusal(locked.reason, locked.instead);
        let flags = format!("^-*({})$", locked.flags.join("|").replace('-', "[-_]"));
        add_rule(section, "/properties/extraArgs/items", refuse("self.name", &flags, &why));
        add_rule(section, "/properties/removeArgs/items", refuse("self", &flags, &why));
        add_rule(section, "/properties/files/items/properties/flag", refuse("self", &flags, &why));
        if component == Component::Etcd {
            let variables: Vec<_> = locked.flags.iter().map(|flag| locked::etcd_variable(flag)).collect();
            let variables = format!("^({})$", variables.join("|"));
            add_rule(section, "/properties/extraEnvs/items", refuse("self.name", &variables, &why));
        }
    }
    for (_, volume) in locked::VOLUMES.iter().filter(|(owner, _)| *owner == component) {
        let why = locked::refusal(locked::VOLUME_REASON, locked::VOLUME_INSTEAD);
        add_rule(section, "/properties/extraVolumes/items", refuse("self.name", &format!("^{volume}$"), &why));
    }
}

/// Patterns in every override would exceed the API's budget for rules, so other spellings are left to the guards.
fn lock_override(section: &mut Value, component: Component) {
    for locked in locked::FLAGS.iter().filter(|locked| locked.component == component) {
        let why = locked::refusal(locked.reason, locked.instead);
        let rule = format!("!(self.name in ['{}'])", locked.flags.join("', '"));
        let rule = json!({"rule": rule, "messageExpression": format!("self.name + ' {why}'")});
        add_rule(section, "/properties/extraArgs/items", rule);
    }
}

fn refuse(subject: &str, pattern: &str, why: &str) -> Value {
    json!({"rule": format!("!{subject}.matches('{pattern}')"), "messageExpression": format!("{subject} + ' {why}'")})
}

/// Does nothing where the section lacks the field, as etcd's lacks `extraVolumes`.
fn add_rule(schema: &mut Value, pointer: &str, rule: Value) {
    if let Some(Value::Object(field)) = schema.pointer_mut(pointer)
        && let Value::Array(rules) = field.entry("x-kubernetes-validations").or_insert(json!([]))
    {
        rules.push(rule);
    }
}
