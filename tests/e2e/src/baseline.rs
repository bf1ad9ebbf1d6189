//! What a test must leave as it found it, so that the next one can use the cluster.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::{items, text};
use crate::{COMPONENTS, Cluster, node};

/// Certificates are compared by their names alone, since a renewal cannot be taken back.
const HOST: &str = r"
    find /etc /opt /usr/bin /usr/sbin -xdev -printf '%p %m\n'
    find /run /var/lib -maxdepth 2 -name '*kubeturn*'
    grep -Hn '' /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env
    find /etc/kubernetes/manifests -type f -exec grep -Hn '' {} +
    for crt in $(find /etc/kubernetes -name '*.crt'); do
      openssl x509 -in $crt -noout -ext subjectAltName 2>/dev/null | tail -n +2 | tr -d ' ' | tr , '\n' | sed s@^@$crt:@
    done
    nft list tables | grep -e kubeturn -e kube-proxy || true
    systemctl list-units --plain --no-legend --state=running --type=service | cut -d' ' -f1
    pgrep -a --ns 1 --nslist pid kubelet | cut -d' ' -f2-";

const CONFIG_MAPS: [&str; 4] = ["kubeadm-config", "kubelet-config", "kube-proxy", "coredns"];
const ADDONS: [&str; 2] = ["daemonsets/kube-proxy", "deployments/coredns"];
/// Lists that must hold the same names.
const LISTS: [&str; 11] = [
    "/api/v1/namespaces",
    "/api/v1/configmaps",
    "/api/v1/services",
    "/api/v1/namespaces/default/pods",
    "/api/v1/namespaces/default/secrets",
    "/apis/apps/v1/deployments",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
];

/// The state of a cluster, as lines that each say one thing.
pub(crate) struct Baseline(BTreeSet<String>);

impl Baseline {
    pub fn take(cluster: &Cluster) -> Self {
        let mut lines = BTreeSet::new();
        let mut note = |place: &str, text: &str| lines.extend(text.lines().map(|line| format!("{place}: {line}")));

        for host in cluster.hosts() {
            note(&host.name, &host.try_sh(HOST).unwrap_or_else(|error| error));
            let processes = COMPONENTS.map(|component| format!("{} -a | cut -d' ' -f2-", node::find(component)));
            note(&host.name, &host.sh(&processes.join("; ")));
        }
        for node in items(&cluster.get("/api/v1/nodes")) {
            for part in [&node["metadata"]["labels"], &node["metadata"]["annotations"], &node["spec"]] {
                note(&format!("Node {}", text(&node["metadata"]["name"])), &part.to_string());
            }
        }
        for name in CONFIG_MAPS {
            let stored = cluster.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"));
            for (key, value) in stored["data"].as_object().into_iter().flatten() {
                let numbered = text(value).lines().zip(1..).map(|(line, n)| format!("{n}:{line}")).collect::<Vec<_>>();
                note(&format!("{name} {key}"), &numbered.join("\n"));
            }
        }
        for addon in ADDONS {
            let mut spec = cluster.get(&format!("/apis/apps/v1/namespaces/kube-system/{addon}"))["spec"].take();
            // The template keeps the label of kubeturn's last change.
            spec["template"]["metadata"] = Value::Null;
            note(addon, &spec.to_string());
        }
        for list in LISTS {
            for object in items(&cluster.get(list)) {
                note(
                    list,
                    &format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"])),
                );
            }
        }
        Self(lines)
    }

    /// What `now` lacks and what it has gained, one line each.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let lost = self.0.difference(&now.0).map(|line| format!("- {line}"));
        lost.chain(now.0.difference(&self.0).map(|line| format!("+ {line}"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Baseline;

    #[test]
    fn both_a_loss_and_a_gain_are_differences() {
        let of = |lines: [&str; 2]| Baseline(lines.map(String::from).into());
        assert_eq!(of(["a", "b"]).differences(&of(["b", "c"])), ["- a", "+ c"]);
        assert!(of(["a", "b"]).differences(&of(["b", "a"])).is_empty());
    }
}
