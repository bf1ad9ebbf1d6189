//! Kubelet changes that would end running pods.

use kubeturn_api::{AcceptedRisk, Guard};
use kubeturn_core::kubelet::admission::{Load, Staying, check, lost_gpus};
use kubeturn_core::kubelet::disturbance::{disturbs_pods, leaves_less_room};
use kubeturn_core::yaml;
use serde_json::{Value, json};

use crate::kubelet::tree;

fn pod(name: &str, fields: &str) -> Value {
    let mut pod = yaml::parse(&format!("{{{fields}}}")).unwrap();
    (pod["metadata"]["namespace"], pod["metadata"]["name"]) = ("shop".into(), name.into());
    pod
}

fn node_with(pods: Vec<Value>) -> Load {
    let size = json!({"cpu": "2", "memory": "4Gi", "ephemeral-storage": "10Gi"});
    let status = json!({"capacity": size, "allocatable": size});
    Load { node: json!({"metadata": {"labels": {"size": "small"}}, "status": status}), pods }
}

/// Five pods, of which a drain leaves three, and one that is going anyway.
fn busy_node() -> Load {
    let large = "containers: [{resources: {requests: {cpu: 1200m, memory: 3Gi, ephemeral-storage: 8Gi}}}]";
    node_with(vec![
        pod("static", "metadata: {annotations: {kubernetes.io/config.mirror: x}}"),
        pod("daemon", "metadata: {ownerReferences: [{kind: DaemonSet}]}"),
        pod("agent", "metadata: {labels: {app.kubernetes.io/name: kubeturn}}"),
        pod("db", &format!("spec: {{{large}}}, status: {{qosClass: Guaranteed}}")),
        pod("web", "spec: {securityContext: {sysctls: [{name: net.core.somaxconn}]}}"),
        pod("going", "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}"),
    ])
}

fn blamed(before: &str, after: &str, load: &Load, staying: Staying) -> String {
    let findings = check(&tree(before), &tree(after), load, staying);
    kubeturn_core::list(findings.iter().map(|finding| finding.field.trim_start_matches("kubelet.config.")))
}

#[test]
fn a_change_is_refused_if_it_would_end_a_pod_that_stays() {
    let sysctls = "allowedUnsafeSysctls: ['net.core.*', kernel.sem]";
    let whole_cores = "cpuManagerPolicy: static, cpuManagerPolicyOptions: {full-pcpus-only: 'true'}";
    for (before, after, undrained, drained) in [
        ("", "maxPods: 5", "", ""),
        ("", "maxPods: 4", "maxPods", ""),
        ("", "maxPods: 3", "maxPods", ""),
        ("", "maxPods: 2", "maxPods", "maxPods"),
        // Someone has edited the file, and the process does not have it yet.
        ("maxPods: 4", "maxPods: 4", "maxPods", ""),
        ("", "maxPods: 0, podsPerCore: 0", "", ""),
        ("", "podsPerCore: 3", "", ""),
        ("", "podsPerCore: 2", "podsPerCore", ""),
        ("", "podsPerCore: 1", "podsPerCore", "podsPerCore"),
        ("", "kubeReserved: {cpu: 800m, memory: 1Gi}", "", ""),
        ("", "kubeReserved: {cpu: 801m}", "kubeReserved.cpu", ""),
        ("", "systemReserved: {memory: 1025Mi}", "systemReserved.memory", ""),
        ("", "evictionHard: {nodefs.available: 21%}", "evictionHard.nodefs.available", ""),
        ("", "reservedSystemCPUs: '0'", "reservedSystemCPUs", ""),
        ("kubeReserved: {cpu: 1}", "reservedSystemCPUs: '1-1', kubeReserved: {cpu: 1}", "", ""),
        (sysctls, "allowedUnsafeSysctls: [net.core.somaxconn]", "", ""),
        (sysctls, "allowedUnsafeSysctls: [kernel.sem]", "allowedUnsafeSysctls", ""),
        ("", "cpuManagerPolicy: static, topologyManagerPolicy: best-effort", "", ""),
        ("", "topologyManagerPolicy: single-numa-node", "topologyManagerPolicy", ""),
        ("", whole_cores, "cpuManagerPolicyOptions", ""),
        (whole_cores, whole_cores, "", ""),
    ] {
        let load = busy_node();
        let found = [Staying::All, Staying::AfterDrain].map(|staying| blamed(before, after, &load, staying));
        assert_eq!(found, [undrained, drained], "{after}");
        assert!(undrained.is_empty() || disturbs_pods(&tree(before), &tree(after), Some(&load)), "{after}");
    }
}

#[test]
fn the_refusal_names_the_numbers_and_the_waiver() {
    let finding = check(&tree(""), &tree("maxPods: 4"), &busy_node(), Staying::All).remove(0);
    let message = finding.to_string();
    assert!(message.starts_with("kubelet.config.maxPods leaves room for 4 pods and 5 would be there"), "{message}");
    assert!(message.ends_with("acceptRisks: {guard: EndsPods, field: kubelet.config.maxPods}"), "{message}");
    assert!(finding.is_waived(&[AcceptedRisk { guard: Guard::EndsPods, field: "kubelet.config.maxPods".into() }]));
}

#[test]
fn an_init_container_counts_only_beside_earlier_sidecars() {
    let cpu = |amount: &str| format!("resources: {{requests: {{cpu: {amount}}}}}");
    let init = format!("[{{restartPolicy: Always, {}}}, {{{}}}]", cpu("200m"), cpu("1"));
    let spec = format!("spec: {{initContainers: {init}, containers: [{{{}}}]}}", cpu("500m"));
    let load = node_with(vec![pod("web", &spec)]);
    assert_eq!(blamed("", "kubeReserved: {cpu: 800m}", &load, Staying::All), "");
    assert_eq!(blamed("", "kubeReserved: {cpu: 801m}", &load, Staying::All), "kubeReserved.cpu");
}

#[test]
fn any_restart_ends_a_pod_whose_node_has_lost_its_labels() {
    let greater = "{nodeSelectorTerms: [{matchExpressions: [{key: size, operator: Gt, values: ['1']}]}]}";
    let greater = format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {greater}}}}}");
    for (spec, field) in
        [("nodeSelector: {size: large}", "kubelet"), ("nodeSelector: {size: small}", ""), (&greater, "")]
    {
        let load = node_with(vec![pod("web", &format!("spec: {{{spec}}}"))]);
        assert_eq!(blamed("", "eventBurst: 1", &load, Staying::All), field, "{spec}");
    }
}

#[test]
fn with_no_list_of_pods_only_a_change_that_leaves_less_room_is_in_doubt() {
    for (before, after, is_less) in [
        ("", "maxPods: 109", true),
        ("", "maxPods: 150, eventBurst: 1", false),
        ("", "podsPerCore: 50", true),
        ("podsPerCore: 5", "podsPerCore: 6", false),
        ("", "kubeReserved: {memory: 1Mi}", true),
        ("kubeReserved: {memory: 1Mi}", "", false),
    ] {
        assert_eq!(leaves_less_room(&tree(before), &tree(after)), is_less, "{after}");
    }
}

#[test]
fn a_reload_takes_the_gpus_of_the_pods_that_stay() {
    let with = |name, limit| pod(name, &format!("spec: {{containers: [{{resources: {{limits: {{{limit}}}}}}}]}}"));
    let load = node_with(vec![with("none", "nvidia.com/gpu: '0'"), with("slice", "nvidia.com/mig-1g.5gb: '1'")]);
    assert!(lost_gpus(&load, Staying::All).unwrap().problem.contains("the GPUs from shop/slice."));
    assert_eq!((lost_gpus(&load, Staying::AfterDrain), lost_gpus(&busy_node(), Staying::All)), (None, None));
}
