//! Admission policies and webhooks, and what `kubeturn check` says of them.

use kubeturn_e2e::{Cluster, Shape, arg, assert_mentions, resource, until, with};
use serde_json::{Value, json};

use crate::workload;

const GROUP: &str = "admissionregistration.k8s.io/v1";
const SERVER: &str = include_str!("webhook.sh");

fn pod_rules() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}])
}

/// Why the API would not admit a privileged pod now.
fn refusal(cluster: &Cluster) -> Option<String> {
    cluster.try_kubectl(&["run", "trial", "--image=none", "--privileged", "--dry-run=server"], "").err()
}

fn forbid_privileged_pods(cluster: &Cluster) {
    let (metadata, elsewhere) = (json!({"name": "no-privileged"}), "request.namespace != 'kube-system'");
    let rule = "object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false))";
    cluster.create(&json!({"apiVersion": GROUP, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": {
        "matchConstraints": {"resourceRules": pod_rules()},
        "matchConditions": [{"name": "elsewhere", "expression": elsewhere}],
        "validations": [{"expression": rule}],
    }}));
    cluster.create(&json!({"apiVersion": GROUP, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
        "spec": {"policyName": "no-privileged", "validationActions": ["Deny"]}}));
    until("the policy", || refusal(cluster).is_some());
}

/// Its only pod is on cp1, and has to admit its own replacement.
fn start_webhook(cluster: &Cluster) {
    let node = cluster.node("cp1");
    node.write("/srv/webhook/serve", SERVER);
    node.afterwards("rm -r /srv/webhook");
    let authority = node.sh(
        "cd /srv/webhook; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=it \
         -addext subjectAltName=DNS:policy.default.svc -keyout key -out certificate 2>/dev/null; base64 -w0 certificate",
    );
    let labels = json!({"app": "policy"});
    let mut pod = with(workload::pod(), json!({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}));
    pod["containers"][0]["command"] = json!(["chroot", "/host", "bash", "/srv/webhook/serve"]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "host", "mountPath": "/host"}]);
    cluster.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "policy"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}));
    cluster.kubectl(&["rollout", "status", "deployment/policy", "--timeout=5m"]);
    cluster.kubectl(&["expose", "deployment/policy", "--port=443"]);
    let webhook = json!({
        "name": "policy.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": pod_rules(),
        "clientConfig": {"service": {"namespace": "default", "name": "policy"}, "caBundle": authority},
    });
    cluster.create(&json!({"apiVersion": GROUP, "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "policy"}, "webhooks": [webhook]}));
    until("the webhook", || refusal(cluster).is_none() && node.try_sh("test -e /srv/webhook/asked").is_ok());
}

pub fn a_policy_is_named_before_any_cordon_and_a_webhook_keeps_its_last_pod(cluster: &Cluster) {
    forbid_privileged_pods(cluster);
    let installer = if Shape::Installer.is_on() { "Kubespray" } else { "kubeadm" };
    let address = if Shape::FloatingAddress.is_on() { "cp1 holds the Lease" } else { "a load balancer" };
    let kind = ["1 control-plane node and 1 worker", "containerd", installer, address, "can run a stand-in"];
    cluster.kubeturn("check").says(0, &kind).says(0, &["no-privileged", "nothing would block"]);

    cluster.install();
    let spec = with(arg("scheduler", "v", "1"), json!({"rollout": {"controlPlane": {"drain": "Always"}}}));
    let status = cluster.stall(&spec);
    assert_eq!(status.reason, "NotAdmitted");
    assert_mentions(&status.message, &["ValidatingAdmissionPolicy 'no-privileged'"]);
    assert!(cluster.get("/api/v1/nodes/cp1")["metadata"]["annotations"]["kubeturn.dev/released"].is_null());

    cluster.annotate("paused", "true");
    // What is left of the policy admits an agent, and so must admit its dry run.
    let owned = "request.name == 'trial' || has(object.metadata.ownerReferences)";
    let patch = json!({"spec": {"validations": [{"expression": owned}]}}).to_string();
    cluster.kubectl(&["patch", "validatingadmissionpolicy", "no-privileged", "--type=merge", "-p", &patch]);
    start_webhook(cluster);
    workload::deploy(cluster, 1, 0);
    let [webhook, other] = ["app=policy", "app=workload"].map(|labels| workload::uids(cluster, "default", labels));
    let stays = "is not evicted, since the webhook policy.example.com";
    cluster.kubeturn("check").says(0, &[stays]);
    cluster.kubeturn_with("plan -f -", &resource(&spec).to_string()).says(0, &[stays]);
    cluster.annotate("paused", "false");
    cluster.wait_until("Ready", "UpToDate");
    assert!(cluster.node("cp1").runs("kube-scheduler", "--v=1"));
    assert_eq!(workload::uids(cluster, "default", "app=policy"), webhook);
    assert_ne!(workload::uids(cluster, "default", "app=workload"), other, "cp1 was not drained");
    assert!(cluster.cordoned().is_empty());
    cluster.kubectl(&["delete", "validatingwebhookconfiguration", "policy"]);
    cluster.kubectl(&["delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "no-privileged"]);
}
