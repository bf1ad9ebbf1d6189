//! One node's kubelet settings: their layers, their unit, their guards and their way back.

use std::collections::BTreeMap;
use std::path::Path;

use kubeturn_api::{Guard, KubeletSpec};
use kubeturn_core::document::published;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::admission::Load;
use kubeturn_core::kubelet::disturbance::{disturbs_pods, stale_state};
use kubeturn_core::kubelet::flags;
use kubeturn_core::kubelet::guards::{self, Facts};
use kubeturn_core::kubelet::layers::{Layers, mismatch};
use kubeturn_core::kubelet::unit::{self, Unit};
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::Revision;
use kubeturn_core::{diagnosis, yaml};
use proptest::prelude::*;
use serde_json::json;

use crate::{args, spec};

const KUBEADM: &str = r#"[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
# EnvironmentFile=/commented
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet \
  $KUBELET_CONFIG_ARGS $KUBELET_EXTRA_ARGS
"#;

pub fn tree(fields: &str) -> Tree {
    yaml::parse(&format!("{{{fields}}}")).unwrap().as_object().unwrap().clone()
}

fn kubelet(fields: &str) -> Result<KubeletSpec, String> {
    Revision::freeze(&spec(&format!("kubelet: {{{fields}}}"))).map(|revision| revision.settings.kubelet)
}

fn unit(defaults: &str) -> Unit {
    Unit::parse(&[("/lib/10-kubeadm.conf".into(), KUBEADM.into())], |_| Some(defaults.into()))
}

#[test]
fn the_spec_is_refused_by_field() {
    for (fields, error) in [
        ("config: {staticPodPath: /a}".into(), "kubelet.config.staticPodPath cannot change"),
        ("config: {cgroupDriver: systemd}".into(), "kubelet.config.cgroupDriver cannot change"),
        ("config: {kind: Pod}".into(), "kubelet.config.kind can only be KubeletConfiguration"),
        ("config: {logging: {format: ~}}".into(), "kubelet.config.logging.format has no value"),
        (args("--root_dir=/a"), "kubelet.extraArgs: root-dir cannot change"),
        ("extraArgs: [{name: v, value: \"1\\nExecStart=/bin/sh\"}]".into(), "kubelet.extraArgs: v has a space"),
    ] {
        let actual = kubelet(&fields).unwrap_err();
        assert!(actual.starts_with(error), "{actual}");
    }
    assert_eq!(kubelet("config: {kind: KubeletConfiguration, featureGates: {}}"), Ok(KubeletSpec::default()));
}

#[test]
fn later_overrides_win_and_maps_merge() {
    let text = format!(
        "kubelet: {{config: {{maxPods: 1, clusterDNS: [a, b], kubeReserved: {{cpu: '1', memory: 1Gi}}}}}}
scheduler: {{{}, removeArgs: [c]}}
overrides:
- name: large
  nodeSelector: {{matchLabels: {{size: large}}}}
  kubelet: {{config: {{maxPods: 2, clusterDNS: [c], kubeReserved: {{cpu: '2'}}}}}}
  scheduler: {{{}, removeArgs: [b]}}
- {{name: gpu, nodeSelector: {{matchExpressions: [{{key: gpu, operator: Exists}}]}}, kubelet: {{config: {{maxPods: 3}}}}}}",
        args("a=1 a=2 b=1"),
        args("a=3 c=3")
    );
    let settings = Revision::freeze(&spec(&text)).unwrap().settings;
    let resolve = |labels: &str| {
        let labels: BTreeMap<_, _> = serde_json::from_value(tree(labels).into()).unwrap();
        json!(Matched::of(&settings, &labels).resolve(&settings))
    };
    assert_eq!(resolve("size: small")["kubelet"]["config"]["maxPods"], 1);
    let both = resolve("size: large, gpu: a");
    assert_eq!(
        both["kubelet"]["config"],
        json!(tree("maxPods: 3, clusterDNS: [c], kubeReserved: {cpu: '2', memory: 1Gi}"))
    );
    assert_eq!(both["controlPlane"]["kube-scheduler"], json!(tree(&format!("{}, removeArgs: [b]", args("a=3 c=3")))));

    for (from, to, error) in [
        ("name: gpu", "name: large", "overrides has large twice"),
        ("Exists", "In", "overrides[gpu].nodeSelector: gpu has the operator In, which needs values"),
        ("maxPods: 3", "cgroupRoot: /a", "overrides[gpu].kubelet.config.cgroupRoot cannot change"),
    ] {
        assert!(Revision::freeze(&spec(&text.replace(from, to))).unwrap_err().starts_with(error), "{error}");
    }
}

#[test]
fn the_drop_in_keeps_the_nodes_own_flags() {
    let unit = unit("# a comment\nKUBELET_EXTRA_ARGS=\"--node-ip 192.0.2.1 --fail_swap_on\"");
    let added = ["--eviction-hard=nodefs.available<5%".to_owned()];
    let drop_in = unit.drop_in(&added).unwrap();
    let line = "Environment=\"KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml --eviction-hard=nodefs.available<5%%\"\n";
    assert!(drop_in.ends_with(line), "{drop_in}");
    assert_eq!(unit::added_by(&drop_in, &unit), added);
    assert_eq!(unit.command_line(&added)[2..], [&added[0], "--node-ip", "192.0.2.1", "--fail_swap_on"]);
    assert_eq!(["node-ip", "fail-swap-on"].map(|flag| unit.value(flag).unwrap()), ["192.0.2.1", "true"]);
}

#[test]
fn a_unit_that_would_ignore_the_drop_in_is_named() {
    assert!(unit("KUBELET_CONFIG_ARGS=--config=/a").drop_in(&[]).unwrap_err().starts_with("/etc/default/kubelet sets"));
    let later = Unit::parse(&[("/zzz.conf".into(), "[Service]\nExecStart=/bin/kubelet".into())], |_| None);
    assert!(later.drop_in(&[]).unwrap_err().starts_with("/zzz.conf sets ExecStart"));
}

/// As Kubespray lays it out: the flags come from variables of its own, and `program` may be minikube's.
fn installers_unit(program: &str) -> Unit {
    let text = format!(
        "[Service]\nEnvironmentFile=-/kubelet.env\nExecStart=-{program} \\\n\t\t$KUBE_LOG_LEVEL \\\n\t\t$KUBELET_ARGS\n"
    );
    let variables = "KUBE_LOG_LEVEL=\"--v=2\"\nKUBELET_ARGS=\"--config=/kubelet-config.yaml \\\n--max-pods=9 \\\n \"\n";
    Unit::parse(&[("/kubelet.service".into(), text)], |_| Some(variables.into()))
}

#[test]
fn an_installers_command_is_repeated_and_a_change_of_it_is_seen() {
    let (unit, added) = (installers_unit("/v1/kubelet"), ["--max-pods=7".to_owned(), "--a=5%$HOME".into()]);
    let drop_in = unit.drop_in(&added).unwrap();
    let expected = ["/v1/kubelet", "--v=2", "--config=/kubelet-config.yaml", "--max-pods=9", &added[0], &added[1]];
    assert_eq!(unit.command_line(&added), expected);
    assert!(drop_in.contains("\nExecStart=\nExecStart=-/v1/kubelet ") && drop_in.ends_with(" --a=5%%$$HOME\n"));
    assert_eq!(unit::added_by(&drop_in, &unit), added);
    assert!(unit.as_outdated_by(&drop_in).is_none());

    let upgraded = installers_unit("/v2/kubelet");
    assert_eq!(upgraded.as_outdated_by(&drop_in).unwrap().command_line(&added), expected);
    assert_eq!(unit::added_by(&drop_in, &upgraded), added);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_flags_value_is_refused_or_stays_one_word_on_one_line(value in "[a %$#;=<'\"\\\\\n]{0,6}") {
        let added = [format!("--v={value}")];
        for (unit, lines) in [(unit(""), 3), (installers_unit("/kubelet"), 5)] {
            if let Ok(drop_in) = unit.drop_in(&added) {
                prop_assert_eq!(drop_in.lines().count(), lines);
                prop_assert_eq!(&unit::added_by(&drop_in, &unit), &added);
            }
        }
    }
}

#[test]
fn what_shadows_a_field_is_named() {
    let own = Path::new("/d/90-kubeturn.conf");
    let shadow = |fields: &str, extra: &str, file: &str| {
        let spec = kubelet(fields).unwrap();
        let added: Vec<_> = spec.extra_args.iter().map(|arg| format!("--{}={}", arg.name, arg.value)).collect();
        let layers = Layers {
            main: tree("maxPods: 1"),
            drop_ins: [(own.into(), spec.config.clone()), (Path::new("/d").join(file), tree("eventBurst: 1"))].into(),
            flags: unit(&format!("KUBELET_EXTRA_ARGS={extra}")).flags(&added),
        };
        layers.shadow(&spec, own).unwrap_or_default()
    };
    for (fields, extra, file, culprit) in [
        ("config: {eventBurst: 2}", "", "99.conf", "config.eventBurst is shadowed by the drop-in /d/99.conf"),
        ("config: {eventBurst: 2}", "", "10.conf", ""),
        ("config: {eventBurst: 1}", "", "99.conf", ""),
        ("config: {maxPods: 2}", "--max-pods=3", "a", "by the flag --max-pods=3 in /etc/default/kubelet"),
        ("config: {maxPods: 2}", "--max-pods=2", "a", ""),
        ("config: {kubeReserved: {cpu: 1m}}", "--kube-reserved=memory=1Gi", "a", "kubeReserved.cpu is shadowed"),
        ("config: {featureGates: {A: true}}", "--feature-gates=B=false", "a", ""),
        ("config: {featureGates: {A: true}}", "--feature-gates=A=false", "a", "featureGates.A is shadowed"),
        ("config: {maxPods: 2}, extraArgs: [{name: max-pods, value: '3'}]", "", "a", ""),
        ("extraArgs: [{name: feature-gates, value: A=true}]", "--feature-gates=B=false", "a", ""),
        ("extraArgs: [{name: feature-gates, value: A=true}]", "--feature-gates=B=true,A=false", "a", "is shadowed"),
        ("extraArgs: [{name: v, value: '3'}]", "--v=1", "a", "kubelet.v is shadowed by the flag --v=1"),
    ] {
        let said = shadow(fields, extra, file);
        assert!(said.contains(culprit) && said.is_empty() == culprit.is_empty(), "{fields} {extra}: {said}");
    }
    assert_eq!(
        ["kube-api-qps", "event-qps", "node-ip"].map(flags::field),
        [Some("kubeAPIQPS"), Some("eventRecordQPS"), None]
    );
}

#[test]
fn a_value_counts_as_in_effect_however_go_spells_it() {
    let shown = tree("a: 5m0s, q: 1Gi, list: [{key: k, added: 1}], n: 1");
    assert_eq!(mismatch(&tree("a: 300s, q: 1024Mi, list: [{key: k}], n: 1.0, b: false, e: []"), &shown), None);
    assert_eq!(mismatch(&tree("a: 0m, n: 0, q: ''"), &shown), None);
    assert_eq!(mismatch(&tree("a: 4m"), &shown).unwrap(), "has \"5m0s\" for a, and not \"4m\"");
    assert_eq!(mismatch(&tree("b: true"), &shown).unwrap(), "has nothing for b, and not true");
}

#[test]
fn part_of_eviction_hard_is_published_whole_and_taken_back_whole() {
    let (found, config) = (tree("maxPods: 90"), tree("maxPods: 150, evictionHard: {memory.available: 1Gi}"));
    let mut record = Vec::new();
    published::record(&mut record, &found, &config);
    let stored = published::wanted(&record, &found, &config);
    assert_eq!(stored["evictionHard"]["nodefs.available"], "10%");
    assert_eq!((&stored["evictionHard"]["memory.available"], &stored["maxPods"]), (&json!("1Gi"), &json!(150)));
    assert_eq!(published::wanted(&record, &stored, &config), stored);
    assert_eq!(published::wanted(&record, &stored, &Tree::new()), found);
}

#[test]
fn a_main_file_gives_back_any_value_that_it_absorbed_and_no_other() {
    let (mut stored, mut record) = (tree("maxPods: 90"), Vec::new());
    for config in [tree("maxPods: 150, syncFrequency: 2m"), tree("maxPods: 160")] {
        published::record(&mut record, &stored, &config);
        stored = published::wanted(&record, &stored, &config);
    }
    for (main, before, expected) in [
        ("maxPods: 150, syncFrequency: 2m0s", None, "maxPods: 90"),
        ("maxPods: 160", Some("maxPods: 70"), "maxPods: 70"),
        ("maxPods: 160", Some("maxPods: 160"), "maxPods: 160"),
        ("maxPods: 33", None, "maxPods: 33"),
    ] {
        assert_eq!(published::withdraw(&tree(main), &record, before.map(tree).as_ref()), tree(expected), "{main}");
    }
    published::forget(&mut record, &stored, &tree("maxPods: 160"));
    assert_eq!(json!(record), json!([{"path": ["maxPods"], "original": 90, "values": [160]}]));
}

#[test]
fn only_what_would_end_or_misplace_running_pods_needs_a_drain() {
    let pod = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}}]}});
    let size = json!({"cpu": "2", "memory": "4Gi"});
    let load = Load { node: json!({"status": {"capacity": size, "allocatable": size}}), pods: vec![pod; 3] };
    let pinned = "cpuManagerPolicy: static";
    for (before, after, drains, stale) in [
        ("", "maxPods: 3, imageGCLowThresholdPercent: 1, cpuManagerPolicy: none", false, ""),
        ("", "maxPods: 2", true, ""),
        ("", "kubeReserved: {cpu: 500m, memory: 512Mi}", false, ""),
        ("", "kubeReserved: {cpu: 501m}", true, ""),
        ("", "systemReserved: {memory: 512Mi}, evictionHard: {memory.available: 20%}", true, ""),
        ("", "topologyManagerPolicy: restricted", true, ""),
        ("", pinned, true, "cpu_manager_state"),
        (pinned, "", true, "cpu_manager_state"),
        (pinned, "cpuManagerPolicy: static, kubeReserved: {cpu: 1m}", true, "cpu_manager_state"),
        ("memoryManagerPolicy: Static", "memoryManagerPolicy: None", true, "memory_manager_state"),
    ] {
        let (old, new) = (tree(before), tree(after));
        assert_eq!(
            (disturbs_pods(&old, &new, Some(&load)), &*stale_state(&old, &new).concat()),
            (drains, stale),
            "{after}"
        );
    }
    assert!(disturbs_pods(&tree(""), &tree("maxPods: 100"), None));
}

#[test]
fn a_pod_that_no_longer_matches_its_nodes_labels_needs_a_drain() {
    let affinity = |size| {
        let terms = json!([{"matchExpressions": [{"key": "size", "operator": "In", "values": [size]}]}]);
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
    };
    for (size, drains) in [("small", false), ("large", true)] {
        for pod in [json!({"nodeSelector": {"size": size}}), affinity(size)] {
            let load =
                Load { node: json!({"metadata": {"labels": {"size": "small"}}}), pods: vec![json!({"spec": pod})] };
            assert_eq!(disturbs_pods(&tree(""), &tree(""), Some(&load)), drains, "{pod}");
        }
    }
}

#[test]
fn guards_stop_what_a_rehearsal_and_a_restart_would_both_pass() {
    let facts = Facts {
        boot_sysctls: "vm.overcommit_memory = 1\nkernel/panic=10".into(),
        fstab: "/swap.img none swap sw 0 0".into(),
        signals: [("memory.available", (1e9, 4e9))].into(),
        cpus: Some(2.0),
        boot_cgroups: vec!["/system.slice".into()],
    };
    let enforced = "enforceNodeAllocatable: [system-reserved], systemReservedCgroup:";
    for (after, guard) in [
        ("protectKernelDefaults: true", Some(Guard::NextBoot)),
        ("failSwapOn: true", Some(Guard::NextBoot)),
        ("tlsCertFile: /tmp/a", Some(Guard::NextBoot)),
        (&format!("{enforced} /by-hand"), Some(Guard::NextBoot)),
        (&format!("{enforced} /system.slice"), None),
        ("evictionHard: {memory.available: 26%}", Some(Guard::Eviction)),
        ("evictionHard: {memory.available: 500Mi}", None),
        ("authentication: {anonymous: {enabled: true}}", Some(Guard::AnonymousAuth)),
        ("authorization: {mode: AlwaysAllow}", Some(Guard::Authorization)),
        ("rotateCertificates: false", Some(Guard::DropsDefault)),
        ("nodeLeaseDurationSeconds: 400", Some(Guard::Heartbeat)),
        ("nodeLeaseDurationSeconds: 80", None),
        ("enableServer: false", Some(Guard::Unreachable)),
    ] {
        assert_eq!(guards::check(&tree(""), &tree(after), &facts).first().and_then(|f| f.guard), guard, "{after}");
        assert_eq!(guards::check(&tree(after), &tree(after), &facts), []);
    }
    for too_much in ["kubeReserved: {cpu: '1'}, systemReserved: {cpu: 1001m}", "systemReserved: {memory: 4Gi}"] {
        assert!(guards::check(&tree(""), &tree(too_much), &facts)[0].problem.contains("more than the node has"));
    }
    let kernel = guards::check(&tree(""), &tree("protectKernelDefaults: true"), &facts);
    assert!(kernel[0].problem.contains("put kernel.panic_on_oops=1 in"), "{}", kernel[0]);
}

#[test]
fn unknown_fields_are_read_from_the_kubelets_log() {
    let log = r#"I1 codec.go:100] "Using lenient decoding" err="strict decoding error: unknown field \"a.b\", unknown field \"c[0].d\"""#;
    assert_eq!(diagnosis::unknown_fields(log), ["a.b", "c[0].d"]);
}
