use kubeturn::export::{Cluster, Node};
use kubeturn_api::{ClusterConfigSpec, Component};
use kubeturn_core::manifest::{self, Manifest, Renders};
use kubeturn_core::yaml;
use serde_json::json;

use super::{assert_export, cluster, describe, managed, only, parse, plane, worker};

pub const API_SERVER: &str = include_str!("../../../../core/tests/fixtures/kube-apiserver.yaml");
pub const MANAGER: &str = include_str!("../../../../core/tests/fixtures/kube-controller-manager.yaml");
pub const SCHEDULER: &str = include_str!("../../../../core/tests/fixtures/kube-scheduler.yaml");
pub const ETCD: &str = include_str!("../../../../core/tests/fixtures/etcd.yaml");

/// Each edit replaces text in one manifest.
type Edit<'a> = (&'a str, &'a str, &'a str);

fn edited(name: &str, edits: &[Edit]) -> Node {
    let pods = [API_SERVER, MANAGER, SCHEDULER, ETCD].map(|manifest| {
        let own = edits.iter().filter(|(target, ..)| *target == manifest);
        parse(&own.fold(manifest.replace("cp1", name), |text, (_, old, new)| {
            assert!(text.contains(old), "{old}");
            text.replacen(old, new, 1)
        }))
    });
    Node { addresses: vec![[10, 77, 0, 11].into()], ..plane(name, pods.into()) }
}

const LAST_FLAG: &str = "    - --leader-elect=true\n";
pub const MOUNTS: &str = "    volumeMounts:\n";
pub const VOLUMES: &str = "  volumes:\n";

#[test]
fn what_each_kubeadm_writes_is_no_hand_edit() {
    let extras = "
apiServer:
  extraArgs: [{name: audit-log-path, value: /var/log/audit/log}, {name: authorization-config, value: /etc/kubernetes/pki/authz.yaml}]
  extraEnvs: [{name: GOGC, value: '80'}]
  extraVolumes: [{name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit}]
controllerManager: {extraArgs: [{name: bind-address, value: 0.0.0.0}]}
etcd: {local: {extraArgs: [{name: listen-metrics-urls, value: 'http://0.0.0.0:2382'}]}}";
    for (rendered, spec) in [
        (include_str!("fixtures/kubeadm-1.31.yaml"), "{}"),
        (include_str!("fixtures/kubeadm-1.32.yaml"), "{}"),
        (include_str!("fixtures/kubeadm-1.33.yaml"), "{}"),
        (include_str!("fixtures/kubeadm-1.34.yaml"), extras),
    ] {
        let mut documents = yaml::parse_all(rendered).unwrap();
        let kubeadm = documents.remove(0);
        let nodes = vec![Node { kubelet: Err("off".into()), ..plane("cp1", documents) }];
        assert_export(&describe(&Cluster { kubeadm, nodes, ..Cluster::default() }), spec, &["left out kubelet"]);
    }
}

#[test]
fn a_hand_edit_is_exported_or_named() {
    let patch =
        |container: &str| format!("{{patch: {{spec: {{containers: [{{name: kube-scheduler, {container}}}]}}}}}}");
    let probe = "{httpGet: {host: 127.0.0.1}}";
    let cases: [(&[Edit], String, &[&str]); 10] = [
        (
            &[(SCHEDULER, LAST_FLAG, "    - --leader-elect=true\n    - --x=b\n    - --x=a\n")],
            "scheduler: {extraArgs: [{name: x, value: b}, {name: x, value: a}]}".into(),
            &[],
        ),
        (
            &[(SCHEDULER, "bind-address=127.0.0.1", "bind-address=0.0.0.0")],
            format!(
                "scheduler: {{extraArgs: [{{name: bind-address, value: 0.0.0.0}}], patches: [{}]}}",
                patch(&format!("livenessProbe: {probe}, readinessProbe: {probe}, startupProbe: {probe}"))
            ),
            &[],
        ),
        (
            &[(SCHEDULER, "cpu: 100m", "cpu: 100m\n        memory: 1Gi\n      limits: {memory: 1Gi}")],
            format!("scheduler: {{patches: [{}]}}", patch("resources: {limits: {memory: 1Gi}}")),
            &[],
        ),
        (
            &[(SCHEDULER, "      initialDelaySeconds: 10\n", "")],
            r#"scheduler: {patches: [{patch: "spec:\n  containers:\n  - livenessProbe:\n      initialDelaySeconds: null\n    name: kube-scheduler\n"}]}"#.into(),
            &[],
        ),
        (
            &[(SCHEDULER, "  hostNetwork: true\n", "  hostNetwork: true\n  dnsPolicy: ClusterFirst\n  nodeName: cp1\n  tolerations: [{effect: NoExecute, operator: Exists}]\n")],
            "{}".into(),
            &[],
        ),
        (&[(SCHEDULER, LAST_FLAG, "")], "{}".into(), &["scheduler.leader-elect: kubeadm's default was deleted"]),
        (
            &[(SCHEDULER, LAST_FLAG, "    - --leader-elect=true\n    - --v\n    - '2'\n")],
            "{}".into(),
            &["scheduler.v: it is not written as --v=VALUE"],
        ),
        (&[(MANAGER, "10.244.0.0/16", "10.0.0.0/8")], "{}".into(), &["controllerManager.cluster-cidr: it cannot change"]),
        (&[(ETCD, "path: /var/lib/etcd", "path: /mnt/etcd")], "{}".into(), &["[etcd-data]: it cannot change"]),
        (&[(SCHEDULER, ":v1.34.3", ":patched")], "{}".into(), &["scheduler.image"]),
    ];
    for (edits, spec, notes) in cases {
        assert_export(&describe(&cluster(vec![edited("cp1", edits), worker("w1")])), &spec, notes);
    }
}

#[test]
fn kubeadm_never_gets_a_flag_that_works_only_on_some_nodes() {
    let own_address = [(ETCD, "http://127.0.0.1:2381", "http://127.0.0.1:2381,http://10.77.0.11:2381")];
    let flag = "etcd: {local: {extraArgs: [{name: listen-metrics-urls, value: 'http://127.0.0.1:2381,http://10.77.0.11:2381'}]}}";
    let export = describe(&cluster(vec![edited("cp1", &own_address)]));
    assert_export(&export, &format!("overrides: [{}]", only("cp1", flag)), &[]);

    let reading = |name, mount: &str, path: &str| {
        let mount = format!("{MOUNTS}    - {{name: own, mountPath: /own{mount}}}\n");
        let volume = format!("{VOLUMES}  - {{name: own, hostPath: {{path: {path}}}}}\n");
        let flags = format!("{LAST_FLAG}    - --config=/own/file\n");
        edited(name, &[(SCHEDULER, LAST_FLAG, &flags), (SCHEDULER, MOUNTS, &mount), (SCHEDULER, VOLUMES, &volume)])
    };
    for (mount, second_path, is_shared) in [("", "/a", true), ("", "/b", false), (", subPath: part", "/a", false)] {
        let export = describe(&cluster(vec![reading("cp1", mount, "/a"), reading("cp2", mount, second_path)]));
        let spec = &export.resource["spec"];
        let holder = if is_shared { spec } else { &spec["overrides"][0] };
        assert_eq!(holder["scheduler"]["extraArgs"], json!([{"name": "config", "value": "/own/file"}]), "{spec}");
        assert_eq!(spec["scheduler"]["extraArgs"].is_array(), is_shared, "{spec}");
    }
}

#[test]
fn a_managed_cluster_keeps_its_spec_and_gains_the_hand_edits() {
    let files = "files: [{name: key, flag: config, secretKeyRef: {name: keys, key: one}}]";
    let rest = "rollout: {minReady: 1s}, acceptRisks: [{guard: Eviction, field: x}]";
    let folder = "/etc/kubernetes/kubeturn/kube-scheduler";
    let flags = format!("{LAST_FLAG}    - --config={folder}/key\n    - --v=4\n    - --profiling=false\n");
    let mount = format!("{MOUNTS}    - {{name: kubeturn-files, mountPath: {folder}, readOnly: true}}\n");
    let volume =
        format!("{VOLUMES}  - {{name: kubeturn-files, hostPath: {{path: {folder}, type: DirectoryOrCreate}}}}\n");
    let node =
        edited("cp1", &[(SCHEDULER, LAST_FLAG, &flags), (SCHEDULER, MOUNTS, &mount), (SCHEDULER, VOLUMES, &volume)]);

    let asked = "{name: v, value: '2'}, {name: x, value: z}";
    let mut cluster = managed(vec![node], &format!("{{scheduler: {{{files}, extraArgs: [{asked}]}}, {rest}}}"));
    cluster.resource["metadata"] = json!({"uid": "1", "annotations": {"kubeturn.dev/retry": "3"}});
    let running = only("cp1", "scheduler: {extraArgs: [{name: v, value: '4'}], removeArgs: [x]}");
    let scheduler = format!("{{{files}, extraArgs: [{asked}, {{name: profiling, value: 'false'}}]}}");
    let export = describe(&cluster);
    let notes = ["scheduler.v does not run as the spec says", "scheduler.x does not run"];
    assert_export(&export, &format!("{{scheduler: {scheduler}, overrides: [{running}], {rest}}}"), &notes);
    assert_eq!(export.resource["metadata"], json!({"name": "cluster", "annotations": {"kubeturn.dev/retry": "3"}}));

    cluster.resource = export.resource.clone();
    assert_eq!(describe(&cluster).resource, export.resource);
    cluster.resource = json!(null);
    assert!(describe(&cluster).notes[0].starts_with("left out scheduler.files"));
}

#[test]
fn kubeadm_config_gives_certificate_names_and_only_the_flags_that_run() {
    let mut cluster = managed(vec![edited("cp1", &[])], "apiServer: {certSANs: [a.test]}");
    cluster.kubeadm["apiServer"] = parse("{certSANs: [A.test, b.test], extraArgs: [{name: v, value: '2'}]}");
    let notes = ["apiServer.v: kubeadm-config has a value that does not run"];
    assert_export(&describe(&cluster), "apiServer: {certSANs: [a.test, b.test]}", &notes);
}

#[test]
fn another_spelling_of_a_mount_or_a_quantity_restarts_nothing() {
    let with = |mount: &str, volume: &str| {
        let text = SCHEDULER.replace(MOUNTS, &format!("{MOUNTS}    - {{name: a, mountPath: /a{mount}}}\n"));
        let text = text.replace(VOLUMES, &format!("{VOLUMES}  - {{name: a, hostPath: {{path: /a{volume}}}}}\n"));
        Manifest::parse(Component::Scheduler, &text.replace("cpu: 100m", "cpu: 0.5")).unwrap()
    };
    let found = Manifest::parse(Component::Scheduler, &SCHEDULER.replace("cpu: 100m", "cpu: 0.5")).unwrap();
    for (rendered, cpu, restarts) in [("", "500m", false), (", readOnly: true", "500m", true), ("", "501m", true)] {
        let spec = format!(
            "scheduler: {{extraVolumes: [{{name: a, hostPath: /a, mountPath: /a{rendered}}}], patches: [{{patch: \
             {{spec: {{containers: [{{name: kube-scheduler, resources: {{requests: {{cpu: {cpu}}}}}}}]}}}}}}]}}"
        );
        let spec: ClusterConfigSpec = serde_json::from_value(parse(&spec)).unwrap();
        let renders = Renders { found: found.clone(), inherited: Vec::new(), wanted: with(rendered, ", type: ''") };
        let plan = manifest::plan(&with(", readOnly: false", ""), &[], &renders, &spec.scheduler).unwrap();
        assert_eq!(plan.restarts(), restarts, "{rendered} {cpu}");
    }
}

#[test]
fn the_flag_of_secrets_encryption_is_no_hand_edit() {
    let file = "/etc/kubernetes/pki/kubeturn/encryption.yaml";
    let flagged = format!("    - --encryption-provider-config={file}\n    - --allow-privileged");
    let spec = "secretsEncryption: {enabled: true, keyVersion: 2}";
    let mut cluster = managed(vec![edited("cp1", &[(API_SERVER, "    - --allow-privileged", &flagged)])], spec);
    cluster.kubeadm["apiServer"] = json!({"extraArgs": [{"name": "encryption-provider-config", "value": file}]});
    assert_export(&describe(&cluster), spec, &[]);
}

#[test]
fn a_credential_stays_on_the_node_and_its_field_is_named() {
    let container = "    - --leader-elect=true
    - --url=https://u:hunter2@a.example
    - --login=$(PASSWORD)
    env:
    - {name: HTTPS_PROXY, value: 'http://user:hunter2@proxy.example'}
    - {name: PASSWORD, value: hunter2}
    - {name: DERIVED, value: a-$(PASSWORD)}
    - {name: NO_PROXY, value: .svc}
";
    let sidecar = "  - {name: side, image: a, args: [--password, hunter2]}\n  hostNetwork: true\n";
    let node = edited("cp1", &[(SCHEDULER, LAST_FLAG, container), (SCHEDULER, "  hostNetwork: true\n", sidecar)]);
    let export = describe(&cluster(vec![node]));
    let fields = [
        "url",
        "login",
        "extraEnvs[HTTPS_PROXY]",
        "extraEnvs[PASSWORD]",
        "extraEnvs[DERIVED]",
        "spec.containers[side]",
    ];
    let notes = fields.map(|field| format!("left out scheduler.{field}: it holds a credential"));
    assert_export(
        &export,
        "scheduler: {extraEnvs: [{name: NO_PROXY, value: .svc}]}",
        &notes.each_ref().map(String::as_str),
    );
    assert!(!export.to_yaml().unwrap().contains("hunter2"));
}

#[test]
fn a_variable_from_a_secret_is_exported_as_its_reference() {
    let node =
        edited("cp1", &[(SCHEDULER, LAST_FLAG, "    - --leader-elect=true\n    env: [{name: X, value: hunter2}]\n")]);
    let spec = "scheduler: {extraEnvs: [{name: X, valueFrom: {secretKeyRef: {name: s, key: k}}}]}";
    assert_export(&describe(&managed(vec![node], spec)), spec, &[]);
}
