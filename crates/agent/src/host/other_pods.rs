//! The static pods that are not kubeadm's or kubeturn's own.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kubeturn_api::Component;
use kubeturn_core::{items, stand_in, text, yaml};
use serde_json::Value;

use super::cri::{Container, Runtime};
use crate::layout;

pub struct OtherPod(Value);

impl OtherPod {
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(layout::MANIFESTS).into_iter().flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let pods = visible.filter_map(|entry| yaml::parse(&fs::read_to_string(entry.path()).ok()?).ok()).map(Self);
        let is_ours = |name: &str| name == stand_in::NAME || Component::ALL.iter().any(|own| own.name() == name);
        pods.filter(|pod| !is_ours(pod.name())).collect()
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    /// Whether one of its volumes is this very file. Installers reach the certificates' folder through a link.
    pub fn mounts(&self, file: &Path) -> bool {
        let Ok(file) = file.canonicalize() else { return false };
        let mut paths =
            items(&self.0["spec"]["volumes"]).iter().filter_map(|volume| volume["hostPath"]["path"].as_str());
        paths.any(|path| Path::new(path).canonicalize().is_ok_and(|path| path == file))
    }

    /// Whether it is given this address, and the right to put it on the node's interfaces.
    pub fn keeps_address(&self, address: &str) -> bool {
        let keeps = |container: &Value| {
            let context = &container["securityContext"];
            let may =
                context["privileged"] == true || items(&context["capabilities"]["add"]).contains(&"NET_ADMIN".into());
            let values = items(&container["env"]).iter().map(|variable| &variable["value"]);
            let mut words = values.chain(items(&container["command"])).chain(items(&container["args"])).map(text);
            may && words.any(|word| word.split(['=', '/']).any(|part| part == address))
        };
        self.0["spec"]["hostNetwork"] == true && items(&self.0["spec"]["containers"]).iter().any(keeps)
    }

    /// Newest first.
    pub async fn containers(&self, runtime: &Runtime) -> Result<Vec<Container>> {
        runtime.containers_in(self.0["metadata"]["namespace"].as_str().unwrap_or("default"), self.name()).await
    }

    pub async fn restart(&self, runtime: &Runtime) -> Result<()> {
        for running in self.containers(runtime).await?.iter().filter(|container| container.is_running()) {
            tracing::info!("restarting {}", self.name());
            runtime.stop(&running.id).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::OtherPod;

    #[test]
    fn an_address_is_kept_by_a_pod_that_names_it_and_may_set_it() {
        let pod = |value: &str, capability: &str| {
            let context = json!({"capabilities": {"add": [capability]}});
            let container = json!({"env": [{"name": "address", "value": value}], "securityContext": context});
            OtherPod(json!({"spec": {"hostNetwork": true, "containers": [container]}}))
        };
        assert!(pod("192.0.2.9", "NET_ADMIN").keeps_address("192.0.2.9"));
        assert!(!pod("192.0.2.99", "NET_ADMIN").keeps_address("192.0.2.9"));
        assert!(!pod("192.0.2.9", "NET_BIND_SERVICE").keeps_address("192.0.2.9"));
    }
}
