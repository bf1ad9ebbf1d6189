//! Reads the `ClusterConfig` and writes its status, even if its spec cannot be read.

use std::collections::BTreeMap;

use kube::Resource;
use kube::api::{GetParams, ObjectMeta, PostParams};
use kube::core::Request;
use kubeturn_api::{ClusterConfig, ClusterConfigSpec, ClusterConfigStatus, names};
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
