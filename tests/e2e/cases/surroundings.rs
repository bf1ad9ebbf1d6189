//! Hosts and clusters that differ from the lab's usual one in a single way. Most need only a plan.

use kubeturn_e2e::{Cluster, Node, Ran, arg, args, assert_mentions, resource, until, with};
use serde_json::{Value, json};

fn plan(cluster: &Cluster, spec: &Value) -> Ran {
    cluster.kubeturn_with("plan -f -", &resource(spec).to_string())
}

fn on_w1(config: &Value) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": "w1"}});
    json!({"overrides": [{"name": "w1", "nodeSelector": selector, "kubelet": {"config": config}}]})
}

/// Until the test is over.
fn hide(node: &Node, path: &str) {
    node.sh(&format!("mv {path} {path}.hidden"));
    node.afterwards(&format!("mv {path}.hidden {path}"));
}

pub fn a_rehearsal_copes_with_a_large_log_many_addresses_and_being_stopped(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    // Written out, since an overlay does not copy a file's holes.
    node.sh("mkdir /var/log/audit; head -c 2200M /dev/zero >/var/log/audit/log");
    node.write("/var/log/audit/policy", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n");
    node.afterwards("rm -r /var/log/audit");
    node.sh(
        "ip link add kube-ipvs0 type bridge
         for n in $(seq 5000); do echo address add 10.97.$((n / 250)).$((n % 250 + 1)) dev kube-ipvs0; done | ip -batch -",
    );
    let flags =
        [("audit-log-path", "/audit/log"), ("audit-policy-file", "/audit/policy"), ("audit-log-maxsize", "9000")];
    let volume = json!({"apiServer": {"extraVolumes": [{"name": "audit", "hostPath": "/var/log/audit", "mountPath": "/audit"}]}});
    plan(cluster, &with(args("apiServer", &flags), volume)).says(0, &["The rehearsal passed"]);
    node.sh("ip link del kube-ipvs0");

    // This is what systemd does to the survivors of a kill for lack of memory, under cgroup v2.
    cluster.apply(&arg("apiServer", "event-ttl", "2h"));
    until("the rehearsal's server", || node.try_sh("pgrep -f '^kube-apiserver .*event-ttl'").is_ok());
    node.sh("systemctl kill --signal=TERM 'kubeturn-rehearsal-*.scope'");
    let status = cluster.wait_stalled();
    assert_eq!(status.reason, "RehearsalInconclusive");
    assert_mentions(&status.message, &["stopped from outside"]);
}

pub fn an_api_server_without_its_capability_is_refused_and_would_not_start(cluster: &Cluster) {
    cluster.install();
    let container = json!({"name": "kube-apiserver", "securityContext": {"capabilities": {"drop": ["ALL"]}}});
    let spec = json!({"apiServer": {"patches": [{"patch": {"spec": {"containers": [container]}}}]}});
    assert_mentions(&cluster.stall(&spec).message, &["NET_BIND_SERVICE", "guard: Capabilities"]);
    let waiver = json!({"acceptRisks": [{"guard": "Capabilities", "field": "apiServer.patches"}]});
    assert_eq!(cluster.stall(&with(spec, waiver)).reason, "RolledBack");
}

pub fn an_installers_file_guards_encryption_and_kubeadm_is_found_beside_the_kubelet(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    node.borrow("/etc/kubernetes/kubeadm-config.yaml");
    node.sh("cp /root/kubeadm.yaml /etc/kubernetes/kubeadm-config.yaml");
    let status = cluster.stall(&json!({"secretsEncryption": {"enabled": true}}));
    assert_mentions(&status.message, &["Kubespray", "{guard: Installer, field: secretsEncryption}"]);
    node.sh("test ! -e /etc/kubernetes/pki/kubeturn/encryption.yaml");
    cluster.kubeturn("check").says(0, &["Kubespray rewrites", "the guard Installer"]);
    assert_mentions(
        &cluster.get("/apis/kubeturn.dev/v1alpha1/nodestates/cp1").to_string(),
        &["apiserver-loopback-client"],
    );

    // minikube's unit names the kubelet in a folder of its version.
    let unit = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf";
    node.afterwards("systemctl daemon-reload; systemctl restart kubelet");
    node.borrow(unit);
    hide(&node, "/usr/bin/kubeadm");
    let flags = "--config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf";
    node.write(unit, &format!("[Service]\nExecStart=\nExecStart=/opt/k8s/kubelet {flags}\n"));
    node.sh("systemctl daemon-reload; systemctl restart kubelet");
    let status = cluster.roll(&with(arg("scheduler", "v", "1"), arg("kubelet", "event-qps", "42")));
    assert_mentions(&status.remarks(), &["Kubespray rewrites"]);
    assert!(node.runs("/opt/k8s/kubelet", "--event-qps=42") && node.runs("kube-scheduler", "--v=1"));

    node.sh(&format!("sed -i 's/--config=/--v=1 &/' {unit}; systemctl daemon-reload; systemctl restart kubelet"));
    cluster.wait_until("Drifted", "ExecStart");
    cluster.annotate("retry", "1");
    cluster.wait_until("Ready", "UpToDate");
    assert!(node.runs("/opt/k8s/kubelet", "--v=1") && node.runs("/opt/k8s/kubelet", "--event-qps=42"));
}

pub fn a_kubelet_is_rehearsed_on_any_runtime_and_systemd_reloads_only_for_a_new_unit(cluster: &Cluster) {
    let node = cluster.node("w1");
    cluster.install();
    hide(&node, "/usr/bin/containerd");
    // As a later kubelet may, it knows no such flag.
    node.afterwards("ln -sf /opt/k8s/kubelet /usr/bin/kubelet; systemctl restart kubelet");
    node.sh("rm /usr/bin/kubelet");
    node.write(
        "/usr/bin/kubelet",
        "#!/bin/sh\ncase \"$*\" in *--cgroup-driver*) exit 1 ;; esac\nexec /opt/k8s/kubelet \"$@\"\n",
    );
    node.sh("chmod 755 /usr/bin/kubelet");
    plan(cluster, &on_w1(&json!({"cpuManagerPolicy": "static"}))).says(3, &["fails in rehearsal", "reserved CPU"]);
    for signal in ["imagefs.available", "pid.available"] {
        plan(cluster, &on_w1(&json!({"evictionHard": {signal: "99.99%"}}))).says(3, &[signal, "guard: Eviction"]);
    }

    let reloads =
        || node.sh("journalctl -q _PID=1 | grep -c 'Reloading finished' || true").trim().parse::<u32>().unwrap();
    let before = reloads();
    assert_eq!(node.sh("systemctl show --property=NeedDaemonReload --value kubelet"), "no\n");
    cluster.roll(&on_w1(&json!({"maxPods": 150})));
    cluster.roll(&on_w1(&json!({"maxPods": 160})));
    assert_eq!((reloads() - before, &cluster.kubelet_config("w1")["maxPods"]), (1, &json!(160)));
}

pub fn canaries_pass_a_network_policy_and_a_dead_node_and_a_dns_cache_is_seen(cluster: &Cluster) {
    cluster.install();
    let hosts = json!({"coreDNS": {"hosts": [{"ip": "192.0.2.3", "names": ["registry.internal"]}]}});
    let labels = json!({"k8s-app": "node-local-dns"});
    let pod =
        json!({"containers": [{"name": "cache", "image": "lab.local/busybox:1"}], "nodeSelector": {"on": "none"}});
    let metadata = json!({"name": "node-local-dns", "namespace": "kube-system"});
    cluster.create(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata,
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}));
    let forward_to = |target: &str| {
        let data = json!({"Corefile": format!(".:53 {{\n    forward . {target}\n}}\n")});
        cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    };
    forward_to("/etc/resolv.conf");
    assert_mentions(&cluster.stall(&hosts).message, &["node-local-dns", "{guard: DnsCache, field: coreDNS.hosts}"]);
    cluster.kubeturn("check").says(0, &["node-local-dns keeps them from pods"]);

    forward_to("10.96.0.10");
    cluster.annotate("retry", "1");
    // A policy would choose it by this label.
    until("a labelled canary", || {
        !cluster.pods("kube-system", "k8s-app=kube-dns,app.kubernetes.io/component=canary").is_empty()
    });
    cluster.wait_until("Ready", "UpToDate");
    forward_to("/etc/resolv.conf");
    cluster.wait_until("Stalled", "DnsCache");
    forward_to("10.96.0.10");
    cluster.wait_until("Ready", "UpToDate");

    cluster.lab(&["halt", "w1"]);
    cluster.kubectl(&["wait", "--for=condition=Ready=Unknown", "node/w1", "--timeout=5m"]);
    plan(cluster, &with(hosts, json!({"kubeProxy": {"config": {"mode": "nftables"}}})))
        .says(0, &["The rehearsal passed"]);
}

/// For the shape `floating-address`.
pub fn the_keeper_of_a_floating_address_gets_the_renewed_kubeconfig(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    cluster.roll(&json!({}));
    let (old, own) = (node.sh("cat /etc/kubernetes/admin.conf"), "cat /etc/kubernetes/admin.conf");
    cluster.annotate("renew-certificates", "1");
    until("the new file", || node.sh(own) != old);
    let keepers = "nsenter -m -t $(pgrep -of keep-address) cat /etc/kubernetes/admin.conf";
    until("the keeper to have it", || node.try_sh(keepers).is_ok_and(|seen| seen == node.sh(own)));
    cluster.wait_until("Ready", "UpToDate");
}
