//! kube-proxy and CoreDNS: what the spec means for their objects, and how they are tried.
//!
//! What the spec's fields set in an addon is gathered in one document: kube-proxy's configuration, or CoreDNS's
//! `corefile`, `replicas` and `resources`. Its patches change the rest of the pod [`template`].

pub mod corefile;
pub mod dns;
pub mod dns_cache;
pub mod kube_proxy;
pub mod objects;
pub mod patched;
pub mod patches;
pub mod template;
pub mod view;

use std::fmt;

use kubeturn_api::{Patch, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// In the order of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Addon {
    KubeProxy,
    CoreDns,
}

impl Addon {
    pub const ALL: [Self; 2] = [Self::KubeProxy, Self::CoreDns];

    /// Of its ConfigMap, workload and container.
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeProxy => "kube-proxy",
            Self::CoreDns => "coredns",
        }
    }

    /// Of its workload.
    pub fn kind(self) -> &'static str {
        match self {
            Self::KubeProxy => "DaemonSet",
            Self::CoreDns => "Deployment",
        }
    }

    pub fn section(self) -> &'static str {
        match self {
            Self::KubeProxy => "kubeProxy",
            Self::CoreDns => "coreDNS",
        }
    }

    /// The key in its ConfigMap.
    pub fn file(self) -> &'static str {
        match self {
            Self::KubeProxy => "config.conf",
            Self::CoreDns => "Corefile",
        }
    }

    pub fn canary(self) -> String {
        format!("kubeturn-canary-{self}")
    }

    pub fn patches(self, settings: &Settings) -> &[Patch] {
        match self {
            Self::KubeProxy => &settings.kube_proxy.patches,
            Self::CoreDns => &settings.core_dns.patches,
        }
    }

    /// Its part of the settings, or null.
    pub fn asked(self, settings: &Settings) -> Value {
        let asked = if self == Self::KubeProxy { json!(settings.kube_proxy) } else { json!(settings.core_dns) };
        if asked == json!({}) { Value::Null } else { asked }
    }
}

impl fmt::Display for Addon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
