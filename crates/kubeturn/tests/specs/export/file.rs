use kubeturn::export::{Options, from_file};

use super::{TO_CONFIG, assert_export, only};

fn kubeadm(version: u8, kind: &str, fields: &str) -> String {
    format!("---\napiVersion: kubeadm.k8s.io/v1beta{version}\nkind: {kind}Configuration\n{fields}\n")
}

fn flags(kind: &str, more: &str, args: &str) -> String {
    kubeadm(3, kind, &format!("nodeRegistration: {{{more} kubeletExtraArgs: {{{args}}}}}"))
}

#[test]
fn files_are_converted() {
    let cluster = |version, fields| kubeadm(version, "Cluster", fields);
    let v = |section: &str, level| format!("{section}: {{extraArgs: [{{name: v, value: '{level}'}}]}}");
    let role = |name, operator, level| {
        let selector =
            format!("{{matchExpressions: [{{key: node-role.kubernetes.io/control-plane, operator: {operator}}}]}}");
        format!("{{name: {name}, nodeSelector: {selector}, {}}}", v("kubelet", level))
    };
    let cases: [(String, String, &[&str]); 9] = [
        (cluster(3, "scheduler: {extraArgs: {v: '2'}}"), v("scheduler", 2), &[]),
        (
            cluster(4, "apiServer: {extraArgs: [{name: x, value: b}, {name: x, value: 'on'}], certSANs: [a.test]}"),
            "apiServer: {extraArgs: [{name: x, value: b}, {name: x, value: 'on'}], certSANs: [a.test]}".into(),
            &[],
        ),
        (
            cluster(4, "scheduler: &all {extraArgs: [{name: v, value: '2'}]}\ncontrollerManager: {<<: *all}"),
            format!("{{{}, {}}}", v("scheduler", 2), v("controllerManager", 2)),
            &[],
        ),
        (
            cluster(3, "etcd: {local: {dataDir: /d, extraArgs: {name: x}}}\napiServer: {extraArg: {v: '1'}}"),
            "{}".into(),
            &["ClusterConfiguration: apiServer.extraArg.v, etcd.local.dataDir", "etcd.local.name: it cannot change"],
        ),
        (
            cluster(4, "scheduler: {extraEnvs: [{name: A, valueFrom: {secretKeyRef: {name: s}}}], extraVolumes: [{name: a, hostPath: /a, mountPath: /a, readOnly: false, pathType: ''}]}"),
            "scheduler: {extraVolumes: [{name: a, hostPath: /a, mountPath: /a}]}".into(),
            &["scheduler.extraEnvs[A]: its valueFrom.secretKeyRef does nothing in kubeadm"],
        ),
        (
            "---\n# none\n---\n{kind: Secret}\n---\n{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, \
             maxPods: 9, readOnlyPort: 0, syncFrequency: 0s, cgroupDriver: systemd}".into(),
            "kubelet: {config: {maxPods: 9, readOnlyPort: 0}}".into(),
            &["no place for a Secret", "cgroupDriver", "only the default: syncFrequency"],
        ),
        (flags("Init", "", "v: '2', node-ip: 192.0.2.1"), v("kubelet", 2), &["gives them to all", "node-ip"]),
        (flags("Join", "name: w1,", "v: '2'"), format!("overrides: [{}]", only("w1", &v("kubelet", 2))), &["nodeRegistration.name"]),
        (
            flags("Init", "", "v: '1'") + &flags("Join", "", "v: '2'"),
            format!("overrides: [{}, {}]", role("control-plane", "Exists", 1), role("workers", "DoesNotExist", 2)),
            &["all of its role"],
        ),
    ];
    for (file, spec, notes) in cases {
        assert_export(&from_file(&file, Options::default()).unwrap(), &spec, notes);
    }
}

#[test]
fn each_flag_gets_the_type_of_its_field() {
    for (flag, field) in [
        ("max-pods: '50'", "maxPods: 50"),
        ("fail-swap-on: '0'", "failSwapOn: false"),
        ("anonymous-auth: 'False'", "authentication: {anonymous: {enabled: false}}"),
        ("cluster-dns: 10.96.0.10", "clusterDNS: [10.96.0.10]"),
        ("reserved-cpus: '0'", "reservedSystemCPUs: '0'"),
        ("sync-frequency: '0'", "syncFrequency: 0s"),
        ("kube-reserved: 'cpu=1, memory=1Gi'", "kubeReserved: {cpu: '1', memory: 1Gi}"),
        ("eviction-soft: memory.available<1Gi", "evictionSoft: {memory.available: 1Gi}"),
        ("feature-gates: 'A=true,B=0'", "featureGates: {A: true, B: false}"),
        ("register-with-taints: 'a=b:NoSchedule'", "registerWithTaints: [{key: a, value: b, effect: NoSchedule}]"),
        ("reserved-memory: '0:memory=1Gi'", "reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]"),
    ] {
        let export = from_file(&flags("Init", "", flag), TO_CONFIG).unwrap();
        assert_export(&export, &format!("kubelet: {{config: {{{field}}}}}"), &["gives them to all"]);
    }
}

#[test]
fn a_bad_file_gets_its_reason() {
    let cluster = |fields: &str| kubeadm(4, "Cluster", fields);
    for (file, reason) in [
        (String::new(), "it has none of ClusterConfiguration"),
        ("just text".into(), "document 1 has no kind"),
        (kubeadm(2, "Cluster", ""), "kubeadm config migrate"),
        (cluster("") + &cluster(""), "ClusterConfiguration twice"),
        (cluster("a: ["), "not valid YAML"),
        (cluster("scheduler: {extraArgs: {v: 2}}"), "the value of v must be a string"),
        (cluster("scheduler: {extraArgs: [--v=2]}"), "scheduler.extraArgs[0] must have a name"),
        (cluster("scheduler: {extraArgs: {'a b': c}}"), "spec.scheduler.extraArgs[0].name must match"),
        (cluster("scheduler: {extraVolumes: [{name: a, hostPath: /a}]}"), "missing field `mountPath`"),
        (cluster("apiServer: {certSANs: ['a b']}"), "is not a DNS name"),
        (cluster(&format!("a: {}", "[".repeat(100_000))), "too deeply nested"),
    ] {
        let error = from_file(&file, Options::default()).unwrap_err();
        assert!(error.contains(reason), "no {reason:?} in {error:?}");
    }
}

#[test]
fn a_credential_is_named_and_not_copied() {
    let section = "extraArgs: [{name: db-password, value: hunter2}], extraEnvs: [{name: HTTPS_PROXY, value: 'http://u:hunter2@p'}]";
    let file =
        kubeadm(4, "Cluster", &format!("apiServer: {{{section}}}")) + &flags("Init", "", "x: 'https://u:hunter2@a'");
    let export = from_file(&file, Options::default()).unwrap();
    assert_export(&export, "{}", &["apiServer.db-password", "apiServer.extraEnvs[HTTPS_PROXY]", "kubelet.x"]);
    assert!(!export.to_yaml().unwrap().contains("hunter2"));
}
