//! Reads the files whose component would say nothing of a mistake in them.
//!
//! The authentication, authorization, encryption and scheduler files are missing here, since their components refuse an
//! unknown field, and so fail in rehearsal.

use kubeturn_api::{Component, Guard};
use serde_json::{Value, json};

use crate::guards::Finding;
use crate::{diagnosis, items, text, yaml};

/// The fields of a kind, as of Kubernetes 1.34. A list counts as its elements, and `true` takes anything.
fn fields_of(document: &Value) -> Option<Value> {
    let group = text(&document["apiVersion"]).split('/').next()?;
    let mut fields = match (group, text(&document["kind"])) {
        ("audit.k8s.io", "Policy") => json!({
            "metadata": true, "omitStages": true, "omitManagedFields": true,
            "rules": {
                "level": true, "users": true, "userGroups": true, "verbs": true, "namespaces": true,
                "nonResourceURLs": true, "omitStages": true, "omitManagedFields": true,
                "resources": {"group": true, "resources": true, "resourceNames": true},
            },
        }),
        ("apiserver.config.k8s.io" | "apiserver.k8s.io", "AdmissionConfiguration") => {
            json!({"plugins": {"name": true, "path": true, "configuration": true}})
        }
        ("apiserver.config.k8s.io", "TracingConfiguration") => {
            json!({"endpoint": true, "samplingRatePerMillion": true})
        }
        ("apiserver.config.k8s.io", "WebhookAdmissionConfiguration") => json!({"kubeConfigFile": true}),
        ("apiserver.config.k8s.io", "ResourceQuotaConfiguration") => json!({
            "limitedResources": {
                "apiGroup": true, "resource": true, "matchContains": true,
                "matchScopes": {"scopeName": true, "operator": true, "values": true},
            },
        }),
        ("eventratelimit.admission.k8s.io", "Configuration") => {
            json!({"limits": {"type": true, "qps": true, "burst": true, "cacheSize": true}})
        }
        ("v1", "Config") => kubeconfig(),
        _ => return None,
    };
    (fields["apiVersion"], fields["kind"]) = (true.into(), true.into());
    Some(fields)
}

/// As for a webhook.
fn kubeconfig() -> Value {
    let leaves = |names: &str| names.split(' ').map(|name| (name, true)).collect::<Value>();
    let cluster = "server tls-server-name insecure-skip-tls-verify certificate-authority certificate-authority-data \
                   proxy-url disable-compression extensions";
    let user = "client-certificate client-certificate-data client-key client-key-data token tokenFile as as-uid \
                as-groups as-user-extra username password auth-provider exec extensions";
    json!({
        "preferences": true, "current-context": true, "extensions": true,
        "clusters": {"name": true, "cluster": leaves(cluster)},
        "users": {"name": true, "user": leaves(user)},
        "contexts": {"name": true, "context": leaves("cluster user namespace extensions")},
    })
}

/// The first field of the file that its component would ignore.
pub fn unknown_field(component: Component, name: &str, content: &str) -> Option<Finding> {
    let (path, meant) = first_in_document(&yaml::parse(content).ok()?)?;
    let meant = meant.map(|name| format!(" (did you mean {name}?)")).unwrap_or_default();
    Some(Finding {
        guard: Some(Guard::UnknownField),
        field: format!("{}.files[{name}]", component.section()),
        problem: format!("has the field {}, which {component} would ignore{meant}", path.trim_start_matches('.')),
    })
}

/// Its path, and the field that was probably meant.
type Unknown = (String, Option<String>);

fn first_in_document(document: &Value) -> Option<Unknown> {
    first(document, &fields_of(document)?)
}

fn first(value: &Value, known: &Value) -> Option<Unknown> {
    let under = |step: String| move |(path, meant): Unknown| (step + &path, meant);
    match (value, known) {
        (Value::Array(list), _) => {
            list.iter().enumerate().find_map(|(index, item)| first(item, known).map(under(format!("[{index}]"))))
        }
        (Value::Object(fields), Value::Object(known)) => fields.iter().find_map(|(key, inner)| match known.get(key) {
            Some(known) => first(inner, known).map(under(format!(".{key}"))),
            None => {
                Some((format!(".{key}"), diagnosis::nearest(key, known.keys().map(String::as_str)).map(Into::into)))
            }
        }),
        // An admission plugin's configuration is a document of its own.
        _ => first_in_document(value),
    }
}

/// The URLs from which an API server with this `AuthenticationConfiguration` fetches its issuers' keys. Those that it
/// reaches through an egress selector are left out.
pub fn jwt_issuers(content: &str) -> Vec<String> {
    let document = yaml::parse(content).unwrap_or_default();
    let issuers = items(&document["jwt"]).iter().map(|entry| &entry["issuer"]);
    let direct = issuers.filter(|issuer| issuer["egressSelectorType"].is_null());
    direct.filter_map(|issuer| Some(issuer["discoveryURL"].as_str().or(issuer["url"].as_str())?.into())).collect()
}
