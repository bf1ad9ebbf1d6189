//! Reads the `ClusterConfig` and writes its status, even if its spec cannot be read.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{GetParams, ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use kubeturn_api::{ClusterConfig, ClusterConfigSpec, ClusterConfigStatus, names, one_line};
use kubeturn_core::limits::DEPTH_LIMIT;
use serde::Deserialize;
use serde_json::json;

use crate::error::{Action, code};
use crate::{Controller, Error};

#[derive(Clone)]
pub(crate) struct Stored {
    pub config: ClusterConfig,
    /// Why the spec cannot be read. It is then empty.
    pub unreadable: Option<String>,
}

/// All but the spec, and the managed fields that mirror it.
#[derive(Deserialize)]
struct Shell {
    metadata: Identity,
    status: Option<ClusterConfigStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    annotations: Option<BTreeMap<String, String>>,
}

fn decode(text: &str) -> serde_json::Result<Stored> {
    serde_json::from_str(text).map(|config| Stored { config, unreadable: None }).or_else(|error| {
        let Shell { metadata: Identity { uid, resource_version, generation, annotations }, status } =
            serde_json::from_str(text)?;
        let name = Some(names::CLUSTER.into());
        let metadata = ObjectMeta { name, uid, resource_version, generation, annotations, ..ObjectMeta::default() };
        let why = if error.is_syntax() {
            format!("a patch or a config is nested more than {DEPTH_LIMIT} levels deep")
        } else {
            format!("the spec cannot be read by this version of kubeturn: {error}")
        };
        Ok(Stored {
            config: ClusterConfig { metadata, spec: ClusterConfigSpec::default(), status },
            unreadable: Some(why),
        })
    })
}

/// The client that last wrote a part of the spec that goes into revisions. The API does not record the user, and
/// keeps no entry for a client that only deleted fields.
pub(crate) fn author(config: &ClusterConfig) -> String {
    const NOT_IN_A_REVISION: [&str; 5] = [".", "f:rollout", "f:drift", "f:certificates", "f:acceptRisks"];
    let writes_settings = |entry: &&ManagedFieldsEntry| {
        let sections = entry.fields_v1.as_ref().and_then(|fields| fields.0["f:spec"].as_object());
        sections.is_some_and(|sections| sections.keys().any(|section| !NOT_IN_A_REVISION.contains(&section.as_str())))
    };
    let latest = config.managed_fields().iter().filter(writes_settings).max_by_key(|entry| &entry.time);
    one_line(latest.and_then(|entry| entry.manager.as_deref()).unwrap_or_default())
}

impl Controller {
    pub(crate) async fn read_config(&self) -> Result<Option<Stored>, Error> {
        let read = self.ask(|requests| requests.get(names::CLUSTER, &GetParams::default())).await;
        let stored = match read {
            Err(error) if code(&error) == Some(404) => return Ok(None),
            read => read.and_then(|text| decode(&text).map_err(kube::Error::SerdeError)),
        };
        Ok(Some(stored.action("read the ClusterConfig")?)
            .filter(|stored| stored.config.metadata.deletion_timestamp.is_none()))
    }

    /// The resourceVersion keeps a slow controller from overwriting a newer status.
    pub(crate) async fn replace_status(
        &self,
        config: &ClusterConfig,
        status: &ClusterConfigStatus,
    ) -> kube::Result<()> {
        let body = json!({
            "apiVersion": ClusterConfig::api_version(&()),
            "kind": ClusterConfig::kind(&()),
            "metadata": {"name": names::CLUSTER, "resourceVersion": config.metadata.resource_version},
            "status": status,
        });
        let params = PostParams { field_manager: Some("kubeturn".into()), ..PostParams::default() };
        self.ask(|requests| requests.replace_subresource("status", names::CLUSTER, &params, body.to_string().into()))
            .await
            .map(drop)
    }

    async fn ask(
        &self,
        request: impl FnOnce(Request) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<String> {
        let request = request(Request::new(ClusterConfig::url_path(&(), None))).map_err(kube::Error::BuildRequest)?;
        self.connection.client().request_text(request).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_author_is_the_last_client_that_wrote_a_setting() {
        let entry = |manager, hour, section: &str| json!({"manager": manager, "time": format!("2026-01-01T{hour}:00:00Z"), "fieldsV1": {"f:spec": {section: {}}}});
        let all = [entry("flux", 11, "f:kubelet"), entry("kubectl", 10, "f:etcd"), entry("pauser", 12, "f:rollout")];
        let config = json!({"metadata": {"managedFields": all}, "spec": {}});
        assert_eq!(super::author(&serde_json::from_value(config).unwrap()), "flux");
    }

    #[test]
    fn a_spec_too_deep_to_read_still_has_a_status() {
        let deep = format!("{}1{}", "{\"a\":".repeat(5000), "}".repeat(5000));
        let text = format!(
            r#"{{"apiVersion":"kubeturn.dev/v1alpha1","kind":"ClusterConfig","metadata":{{"generation":7,"managedFields":[{{"fieldsV1":{deep}}}]}},
            "spec":{{"kubelet":{{"config":{deep}}}}},"status":{{"observedGeneration":6}}}}"#
        );
        let stored = super::decode(&text).unwrap();
        assert!(stored.unreadable.unwrap().contains("nested more than 32"));
        assert_eq!(
            (stored.config.metadata.generation, stored.config.status.unwrap().observed_generation),
            (Some(7), 6)
        );
    }
}
