//! The kubelet's configuration as kubeadm leaves it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use kubeturn_core::certificates::names::service_address;
use kubeturn_core::document::published;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::{kubeadm, yaml};
use serde_json::{Value, json};

static DEFAULTS: LazyLock<Value> =
    LazyLock::new(|| yaml::parse(include_str!("kubelet-defaults.yaml")).unwrap_or_default());

/// What `/configz` shows on a node that nobody has configured.
pub fn defaults(config: &Value) -> Tree {
    let (mut defaults, networking) = (DEFAULTS.clone(), &config["networking"]);
    // kubeadm gives DNS the tenth address of the range.
    let dns =
        service_address(networking["serviceSubnet"].as_str().unwrap_or("10.96.0.0/12")).map(|first| match first {
            IpAddr::V4(first) => IpAddr::from(Ipv4Addr::from_bits(first.to_bits().wrapping_add(9))),
            IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().wrapping_add(9)).into(),
        });
    defaults["clusterDNS"] = json!([dns]);
    defaults["clusterDomain"] = networking["dnsDomain"].as_str().unwrap_or("cluster.local").into();
    defaults["authentication"]["x509"]["clientCAFile"] = json!(kubeadm::pki(config).join("ca.crt"));
    defaults["evictionHard"] = published::default_eviction();
    defaults.as_object().cloned().unwrap_or_default()
}
