//! Takes a cluster back to how a test found it, by the manual's steps for leaving no trace.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::baseline::Baseline;
use crate::cluster::items;
use crate::{Cluster, Node, config, until};

/// Time for the kubelet to restart a pod whose manifest was put back, and for deleted objects to go.
const SETTLING: Duration = Duration::from_mins(2);

impl Cluster {
    /// Fails unless the cluster ends up as it was in `baseline`.
    pub(crate) fn restore(&self, baseline: &Baseline) {
        self.say("restoring");
        self.delete_test_objects();
        if self.try_get("/apis/apps/v1/namespaces/kubeturn-system/deployments/kubeturn").is_some() {
            self.empty_the_spec();
        }
        self.remove_kubeturn();
        let tidying = std::mem::take(&mut *self.tidying.lock().expect("another thread failed"));
        for (node, script) in tidying.iter().rev() {
            self.node(node).sh(script);
        }

        let started = Instant::now();
        until("the cluster to be as it was", || {
            let differences = baseline.differences(&Baseline::take(self));
            let is_late = started.elapsed() > SETTLING;
            assert!(differences.is_empty() || !is_late, "the cluster is not as it was:\n{}", differences.join("\n"));
            if !differences.is_empty() {
                // A look at the whole cluster is too dear to repeat at once.
                std::thread::sleep(Duration::from_secs(3));
            }
            differences.is_empty()
        });
        self.wait_healthy();
    }

    /// The machines that have joined.
    pub(crate) fn hosts(&self) -> Vec<Node<'_>> {
        let nodes = self.get("/api/v1/nodes");
        let hostnames =
            items(&nodes).iter().filter_map(|node| node["metadata"]["labels"]["kubernetes.io/hostname"].as_str());
        hostnames.map(|name| self.node(name)).collect()
    }

    /// Tests keep their own objects in the namespace `default`.
    fn delete_test_objects(&self) {
        let api = self.proxy();
        for (group, kind) in [
            ("apis/apps/v1", "deployments"),
            ("apis/policy/v1", "poddisruptionbudgets"),
            ("api/v1", "pods"),
            ("api/v1", "services"),
            ("api/v1", "secrets"),
            ("api/v1", "configmaps"),
        ] {
            let all = format!("/{group}/namespaces/default/{kind}?fieldSelector=metadata.name!=kubernetes");
            until(&all, || api.send("DELETE", &all, &json!({"gracePeriodSeconds": 1})).is_some());
        }
    }

    fn empty_the_spec(&self) {
        let empty = config::hurried(self, json!({}));
        if self.try_get(config::PATH).is_some() {
            // An apply would keep the fields of other managers.
            let patch = json!([{"op": "replace", "path": "/spec", "value": empty}]).to_string();
            self.kubectl_patiently(&["patch", "clusterconfig", "cluster", "--type=json", "-p", &patch], "");
        } else {
            self.apply(&empty);
        }
        self.wait_ready();
    }

    fn remove_kubeturn(&self) {
        // Nothing is in hand, so the hook has nothing to wait for.
        self.lab(&["helm", "uninstall", "kubeturn", "-n", "kubeturn-system", "--no-hooks", "--ignore-not-found"]);
        let delete = |what: &[&str]| self.kubectl(&[&["delete", "--ignore-not-found"], what].concat());
        delete(&["crd/clusterconfigs.kubeturn.dev", "crd/nodestates.kubeturn.dev", "namespace/kubeturn-system"]);
        delete(&["-n", "kube-system", "configmap/kubeturn-ledger", "secret/kubeturn-salt"]);
        self.kubectl(&["delete", "--raw", "/api/v1/namespaces/default/events"]);
        self.kubectl(&["annotate", "nodes", "--all", "kubeturn.dev/released-"]);
        for host in self.hosts() {
            host.sh("[ ! -e /opt/kubeturn/bin/kubeturn ] || /opt/kubeturn/bin/kubeturn node remove");
        }
    }

    /// Labels Nodes until the test is over.
    pub fn label(&self, nodes: &[&str], key: &str, value: &str) {
        self.kubectl(&[&["label", "node"], nodes, &[&format!("{key}={value}")]].concat());
        self.afterwards(&format!("label node {} {key}-", nodes.join(" ")));
    }

    /// Runs kubectl with these arguments when the test is over.
    pub fn afterwards(&self, kubectl: &str) {
        self.node("cp1").afterwards(&format!("kubectl --kubeconfig /etc/kubernetes/admin.conf {kubectl}"));
    }
}
