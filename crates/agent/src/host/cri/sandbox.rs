//! Starts a pod with no containers, past the kubelet. That shows whether the runtime can load a seccomp profile.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use prost::Message;

use super::Runtime;
use super::messages::ById;

const NETWORK_OF_NODE: i32 = 2;
const LOCALHOST: i32 = 2;

#[derive(Clone, Message)]
struct RunRequest {
    #[prost(message, optional, tag = 1)]
    config: Option<Config>,
}

#[derive(Clone, Message)]
struct Config {
    #[prost(message, optional, tag = 1)]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = 8)]
    linux: Option<Linux>,
}

#[derive(Clone, Message)]
struct Metadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    uid: String,
    #[prost(string, tag = 3)]
    namespace: String,
}

#[derive(Clone, Message)]
struct Linux {
    #[prost(string, tag = 1)]
    cgroup_parent: String,
    #[prost(message, optional, tag = 2)]
    security: Option<Security>,
}

#[derive(Clone, Message)]
struct Security {
    #[prost(message, optional, tag = 1)]
    namespaces: Option<Namespaces>,
    #[prost(message, optional, tag = 9)]
    seccomp: Option<Profile>,
}

#[derive(Clone, Message)]
struct Namespaces {
    #[prost(int32, tag = 1)]
    network: i32,
}

/// The default is the runtime's own profile.
#[derive(Clone, Message)]
struct Profile {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(string, tag = 2)]
    path: String,
}

impl Runtime {
    /// Runs the runtime's pause container under this profile, or else under the default one, and removes it.
    pub async fn try_profile(&self, profile: Option<&Path>, cgroup_parent: &str) -> Result<()> {
        let seccomp = profile.map(|path| Profile { kind: LOCALHOST, path: path.display().to_string() });
        let security = Security {
            namespaces: Some(Namespaces { network: NETWORK_OF_NODE }),
            seccomp: Some(seccomp.unwrap_or_default()),
        };
        let uid = format!("kubeturn-{}", Timestamp::now().as_nanosecond());
        let config = Config {
            metadata: Some(Metadata { name: "kubeturn-seccomp".into(), uid, namespace: "kubeturn".into() }),
            linux: Some(Linux { cgroup_parent: cgroup_parent.into(), security: Some(security) }),
        };
        let pod: ById = self.call("RuntimeService/RunPodSandbox", RunRequest { config: Some(config) }).await?;
        // The kubelet removes any pod that it does not know, so it may come first, and it clears what is left.
        for step in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            if let Err(error) = self.call::<()>(step, pod.clone()).await {
                tracing::warn!("{error:#}");
            }
        }
        Ok(())
    }
}
