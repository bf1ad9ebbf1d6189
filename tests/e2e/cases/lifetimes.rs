//! CAs that near their end, and clusters whose certificates have expired.

use kubeturn_e2e::{Cluster, Monitor, Node, assert_mentions, pki, root, until};
use serde_json::{Value, json};

use crate::workload;

/// Long enough for a pause or a window to count, and so short that it cuts leaves short.
pub const SHORT_CA: &str = "caCertificateValidityPeriod: 2000h";
const PROGRAM: &str = "/root/kubeturn";
const YEAR: u32 = 365 * 24 * 3600;
/// Rewrites a base64 field of each of the node's kubeconfigs with what the shell function `edit` makes of it.
const IN_KUBECONFIGS: &str = r#"embedded() { for conf in /etc/kubernetes/*.conf; do
    old=$(awk -v key="$1:" '$1 == key {print $2; exit}' "$conf")
    [ -z "$old" ] || sed -i "s|$old|$(echo "$old" | base64 -d | edit | base64 -w0)|" "$conf"
done; }"#;

fn all_nodes(cluster: &Cluster) -> Vec<Node<'_>> {
    cluster.planes().into_iter().chain([cluster.node("w1")]).collect()
}

fn cluster_ca(cluster: &Cluster) -> String {
    cluster.node("cp1").sh(&format!("cat {}/ca.crt", pki()))
}

/// Each different copy of the cluster's CA in the node's files and kubeconfigs.
fn copies_on(node: &Node) -> String {
    node.sh(&format!(
        "{{ base64 -w0 {}/ca.crt; echo; awk '/certificate-authority-data/ {{print $2}}' /etc/kubernetes/*.conf; }} | sort -u | base64 -d",
        pki()
    ))
}

fn is_published(cluster: &Cluster, authority: &str) -> bool {
    let public = |name: &str| cluster.get(&format!("/api/v1/namespaces/kube-public/configmaps/{name}"))["data"].take();
    let embedded = cluster.node("cp1").sh(&format!("base64 -w0 {}/ca.crt", pki()));
    public("kube-root-ca.crt")["ca.crt"] == authority
        && public("cluster-info")["kubeconfig"].to_string().contains(&embedded)
}

fn lasts(node: &Node, file: &str, seconds: u32) -> bool {
    node.try_sh(&format!("openssl x509 -in {}/{file} -noout -checkend {seconds}", pki())).is_ok()
}

fn extend(cluster: &Cluster, keeps_writing: bool) {
    let (first, old) = (cluster.node("cp1"), cluster_ca(cluster));
    first.sh(&format!(
        "cd {}; cp ca.crt /root/old-ca.crt; cp ../admin.conf /root/old.conf
         openssl x509 -in apiserver.crt -CA ca.crt -CAkey ca.key -days 80 -out short; mv short apiserver.crt",
        pki()
    ));
    cluster.install();
    let monitor = keeps_writing.then(|| Monitor::start(cluster));
    cluster.apply(&json!({"certificates": {"authorities": {"extendBefore": "8760h"}}}));
    until("the new copy on the worker", || copies_on(&cluster.node("w1")) != old && cluster_ca(cluster) != old);
    let status = cluster.wait_until("Ready", "restart the pods that started before");
    drop(monitor.map(Monitor::finish));

    let new = cluster_ca(cluster);
    assert_mentions(
        &status.remarks(),
        &["Only you can replace them in the kubeconfigs", "etcd-ca now", "front-proxy-ca now"],
    );
    assert!(status.whole["conditions"].as_array().unwrap().len() == 1, "{}", status.whole["conditions"]);
    for node in all_nodes(cluster) {
        assert_eq!(copies_on(&node), new, "{}", node.name);
    }
    for node in cluster.planes() {
        assert!(["ca.crt", "etcd/ca.crt", "front-proxy-ca.crt"].iter().all(|file| lasts(&node, file, YEAR)));
        assert!(lasts(&node, "apiserver.crt", YEAR - 24 * 3600));
        node.sh(&format!("cd {}; openssl verify -x509_strict -CAfile ca.crt apiserver.crt", pki()));
    }
    assert!(is_published(cluster, &new));
    first.sh(&format!("openssl verify -CAfile /root/old-ca.crt {}/apiserver.crt", pki()));
    first.sh("kubectl --kubeconfig /root/old.conf get nodes");
}

pub fn a_ca_is_extended_on_every_node_while_writes_go_on(cluster: &Cluster) {
    cluster.use_real_defaults();
    extend(cluster, true);
    assert_eq!(copies_on(&cluster.join("w2")), cluster_ca(cluster));
}

/// Signs the same certificates again, to end as they begin.
fn expire(cluster: &Cluster, node: &Node, with_authorities: bool) {
    let pki = pki();
    node.write("/root/ca.pem", &cluster.node("cp1").sh(&format!("cat {pki}/ca.crt {pki}/ca.key")));
    node.sh(&format!(
        r#"cd {pki}; {IN_KUBECONFIGS}
        edit() {{ openssl x509 -CA "${{1:-/root/ca.pem}}" -CAkey "${{2:-/root/ca.pem}}" -days 0; }}
        for file in apiserver*.crt front-proxy-client.crt etcd/[hps]*.crt; do
          [ -e "$file" ] || continue
          case $file in *etcd*) ca=etcd/ca;; *front*) ca=front-proxy-ca;; *) ca=ca;; esac
          edit $ca.crt $ca.key <"$file" >/tmp/new; cat /tmp/new >"$file"
        done
        embedded client-certificate-data
        own=/var/lib/kubelet/pki/kubelet-client-current.pem
        {{ edit <$own; openssl pkey <$own; }} >/tmp/new; cat /tmp/new >$own"#
    ));
    if with_authorities {
        node.sh(&format!(
            r"cd {pki}; {IN_KUBECONFIGS}
            edit() {{ openssl x509 -key ${{1:-/root/ca.pem}} -days 0; }}
            edit <ca.crt >/tmp/new; cat /tmp/new >ca.crt; embedded certificate-authority-data
            for ca in etcd/ca front-proxy-ca; do
              [ ! -e $ca.key ] || {{ edit $ca.key <$ca.crt >/tmp/new; cat /tmp/new >$ca.crt; }}
            done"
        ));
    }
    node.sh("rm /root/ca.pem");
}

fn files(node: &Node) -> String {
    node.sh("find -L /etc/kubernetes /var/lib/kubelet/pki -type f | sort | xargs sha256sum")
}

fn rescue(cluster: &Cluster, node: &Node, arguments: &str) -> String {
    let said = node.sh(&format!("{PROGRAM} node rescue {arguments}"));
    cluster.say(&format!("{}: {said:.2000}", node.name));
    said
}

/// Lets every certificate expire, reboots every node, and then runs one command on each.
fn die_and_be_rescued(cluster: &Cluster, with_authorities: bool) {
    let (nodes, program) = (all_nodes(cluster), root().join("target/dist/kubeturn").display().to_string());
    cluster.kubectl(&["create", "configmap", "kept", "--from-literal=since=before"]);
    for node in &nodes {
        let copy = format!("tests/lab/lab exec {} install /dev/stdin {PROGRAM} <{program}", node.name);
        cluster.lab(&["run", "sh", "-ec", &copy]);
    }
    let [first, others @ ..] = &nodes[..] else { unreachable!() };
    let worker = cluster.node("w1");
    // The first node's CA signs for the others, so it goes last.
    for node in nodes.iter().rev() {
        expire(cluster, node, with_authorities);
    }
    // Someone has followed Kubernetes' advice on the last control-plane node of several.
    if let [_, .., last] = &cluster.planes()[..] {
        last.sh("rm /var/lib/kubelet/pki/kubelet-client*");
    }
    for action in ["halt", "boot"] {
        for node in &nodes {
            cluster.lab(&[action, &node.name]);
        }
    }
    for node in &nodes {
        let gives_up = "journalctl -b -u kubelet | grep 'unable to load bootstrap kubeconfig'";
        until("the kubelet to give up", || node.try_sh(gives_up).is_ok());
    }

    let before = files(first);
    assert_mentions(&worker.try_sh(&format!("{PROGRAM} node rescue")).unwrap_err(), &["on a control-plane node"]);
    assert_mentions(&rescue(cluster, first, "--dry-run"), &["renew apiserver, which expired at", "restart"]);
    assert_eq!(files(first), before);
    let said = rescue(cluster, first, "");
    first.sh("ls /var/lib/kubeturn/rescue/*/etc/kubernetes/admin.conf");
    let command = said.lines().last().and_then(|line| line.strip_prefix(&format!("{PROGRAM} node rescue "))).unwrap();
    for node in others {
        rescue(cluster, node, command);
    }

    cluster.use_kubeconfig(&first.sh("cat /etc/kubernetes/admin.conf"));
    assert_eq!(cluster.get("/api/v1/namespaces/default/configmaps/kept")["data"]["since"], "before");
    let lease = |node: &Node| {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", node.registered_name());
        cluster.get(&path)["spec"]["renewTime"].take()
    };
    let leases: Vec<Value> = nodes.iter().map(lease).collect();
    until("every kubelet to renew its lease", || nodes.iter().zip(&leases).all(|(node, old)| lease(node) != *old));
    cluster.wait_healthy();
    workload::deploy(cluster, 1, 0);
    cluster.kubectl(&["-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=5m"]);
    worker.sh("test ! -e /etc/kubernetes/bootstrap-kubelet.conf");

    for node in &nodes {
        let state = || (files(node), node.sh("systemctl show -p InvocationID kubelet"));
        let before = state();
        assert_mentions(&rescue(cluster, node, command), &["nothing to do"]);
        assert_eq!(state(), before);
    }
}

pub fn a_cluster_whose_certificates_have_expired_is_rescued_with_one_command_on_each_node(cluster: &Cluster) {
    die_and_be_rescued(cluster, false);

    // To this host, a certificate from next year looks just like a clock that is a year behind.
    let first = cluster.node("cp1");
    first.sh(&format!(
        r"cd {}; mkdir /tmp/ca; touch /tmp/ca/index
        printf '[ca]\ndefault_ca=it\n[it]\ndatabase=/tmp/ca/index\nnew_certs_dir=/tmp/ca\nrand_serial=yes\ndefault_md=sha256\npolicy=any\n[any]\ncommonName=supplied\n' >/tmp/ca/conf
        openssl req -new -key front-proxy-client.key -subj /CN=front-proxy-client -out /tmp/ca/request
        openssl ca -batch -notext -config /tmp/ca/conf -cert front-proxy-ca.crt -keyfile front-proxy-ca.key -in /tmp/ca/request \
          -startdate $(date -u -d '1 year' +%Y%m%d%H%M%SZ) -days 800 -out front-proxy-client.crt",
        pki()
    ));
    let before = files(&first);
    let refusal = first.try_sh(&format!("{PROGRAM} node rescue")).unwrap_err();
    assert_mentions(
        &refusal,
        &["this host's clock says", "front-proxy-client.crt was issued at", "Nothing was written"],
    );
    assert_eq!(files(&first), before);
}

pub fn a_ca_is_extended_before_its_end_and_rescued_after_it(cluster: &Cluster) {
    extend(cluster, false);

    // The API holds the old copy too, as it would had nobody extended it.
    cluster.roll(&json!({}));
    let first = cluster.node("cp1");
    cluster.kubectl(&["-n", "kubeturn-system", "scale", "deployment/kubeturn", "--replicas=0"]);
    until("the controller to stop", || {
        cluster.pods("kubeturn-system", "app.kubernetes.io/component=controller").is_empty()
    });
    first.sh(&format!(
        r#"cd {}; export KUBECONFIG=/etc/kubernetes/admin.conf
        kubectl -n kube-public get configmap cluster-info -o json |
          sed "s|$(base64 -w0 ca.crt)|$(openssl x509 -in ca.crt -key ca.key -days 0 | base64 -w0)|" | kubectl replace -f -"#,
        pki()
    ));
    die_and_be_rescued(cluster, true);
    assert!(is_published(cluster, &cluster_ca(cluster)));
    assert_eq!(copies_on(&cluster.node("w1")), cluster_ca(cluster));

    cluster.kubectl(&["-n", "kubeturn-system", "scale", "deployment/kubeturn", "--replicas=1"]);
    let ca_end = |node: &str| {
        let listed = cluster.kubeturn(&format!("certificates {} -o json", cluster.node(node).registered_name())).json();
        Some(listed["certificates"].as_array()?.iter().find(|entry| entry["name"] == "ca")?["notAfter"].clone())
    };
    let own =
        first.sh(&format!("date -u +%FT%TZ -d \"$(openssl x509 -in {}/ca.crt -noout -enddate | cut -d= -f2)\"", pki()));
    until("the rescued CA in the list", || ca_end("cp1") == Some(own.trim().into()));
    cluster.wait_until("Ready", "UpToDate");
}
