//! An untouched export validates, would change no node, and leaves no hand edit for status to remark on.

use kubeturn::export::{Export, Node, Options, from_file};
use kubeturn::input;
use kubeturn_api::{Component, ComponentSpec, Settings};
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::kubelet::own_flags;
use kubeturn_core::kubelet::unit::Unit;
use kubeturn_core::manifest::{self, Manifest, Renders};
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::Revision;
use kubeturn_core::{drift, yaml};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::control_plane::{API_SERVER, ETCD, MANAGER, MOUNTS, SCHEDULER, VOLUMES};
use super::{cluster, describe, parse, plane, worker};

const STOCK: [&str; 4] = [ETCD, API_SERVER, MANAGER, SCHEDULER];

/// Text to replace in one component's manifest.
type HandEdit = (Component, Vec<(String, String)>);

fn hand_edits() -> Vec<HandEdit> {
    use Component::{ApiServer, ControllerManager, Etcd, Scheduler};
    let after = |old: &str, more: &str| (old.to_owned(), format!("{old}{more}\n"));
    let instead = |old: &str, new: &str| (old.to_owned(), new.to_owned());
    let flag = |component: Component, flag: &str| {
        (component, vec![after(&format!("    - {component}\n"), &format!("    - {flag}"))])
    };
    let volume = |component, name: &str, more: &str| {
        let mount = after(MOUNTS, &format!("    - {{name: {name}, mountPath: /{name}{more}}}"));
        (component, vec![mount, after(VOLUMES, &format!("  - {{name: {name}, hostPath: {{path: /srv/{name}}}}}"))])
    };
    vec![
        flag(ApiServer, "--event-ttl=2h"),
        flag(ApiServer, "--anonymous-auth=false"),
        flag(ApiServer, "--audit-log-path=/audit/log"),
        flag(ControllerManager, "--terminated-pod-gc-threshold=100"),
        flag(Scheduler, "--profiling=false"),
        flag(Etcd, "--quota-backend-bytes=8589934592"),
        (ApiServer, vec![instead("plugins=NodeRestriction", "plugins=AlwaysPullImages")]),
        (ApiServer, vec![instead("cpu: 250m", "cpu: 250m\n        memory: 512Mi")]),
        (Scheduler, vec![instead("bind-address=127.0.0.1", "bind-address=0.0.0.0")]),
        (Scheduler, vec![instead("cpu: 100m", "cpu: 150m\n      limits: {memory: 1Gi}")]),
        (Scheduler, vec![instead("      initialDelaySeconds: 10\n", "")]),
        (ControllerManager, vec![instead(MOUNTS, &format!("    env: [{{name: GOGC, value: '80'}}]\n{MOUNTS}"))]),
        (
            ControllerManager,
            vec![after("  hostNetwork: true\n", "  hostAliases: [{ip: 192.0.2.1, hostnames: [a.test]}]")],
        ),
        (Etcd, vec![instead("http://127.0.0.1:2381", "http://127.0.0.1:2381,http://10.77.0.11:2381")]),
        volume(ApiServer, "audit", ""),
        volume(ApiServer, "policy", ", readOnly: true"),
        volume(Scheduler, "part", ", subPath: a"),
        volume(Etcd, "backups", ""),
    ]
}

const KUBELET_FLAGS: [&str; 4] = ["--max-pods=60", "--node-labels=pool=general", "--v 2", "--feature-gates=A=true"];
const KUBELET_FIELDS: [&str; 4] =
    ["podPidsLimit: 4096", "failSwapOn: false", "nodeLeaseDurationSeconds: 120", "kubeReserved: {memory: 1Gi}"];

#[derive(Clone, Debug)]
struct Machine {
    /// `None` for a worker.
    edits: Option<Vec<HandEdit>>,
    flags: Vec<&'static str>,
    fields: Vec<&'static str>,
}

fn some_of<T: Clone + std::fmt::Debug + 'static>(all: Vec<T>) -> impl Strategy<Value = Vec<T>> {
    let most = all.len();
    subsequence(all, 0..=most)
}

fn machine(is_control_plane: bool) -> impl Strategy<Value = Machine> {
    let parts = (some_of(hand_edits()), some_of(KUBELET_FLAGS.into()), some_of(KUBELET_FIELDS.into()));
    parts.prop_map(move |(edits, flags, fields)| Machine { edits: is_control_plane.then_some(edits), flags, fields })
}

fn manifests(name: &str, edits: &[HandEdit]) -> Vec<Manifest> {
    let edited = |(component, stock): (Component, &str)| {
        let own = edits.iter().filter(|(target, _)| *target == component).flat_map(|(_, replacements)| replacements);
        let text = own.fold(stock.replace("cp1", name), |text, (old, new)| {
            assert!(text.contains(old), "{old}");
            text.replacen(old, new, 1)
        });
        Manifest::parse(component, &text).unwrap()
    };
    Component::ALL.into_iter().zip(STOCK).map(edited).collect()
}

impl Machine {
    fn unit(&self) -> Unit {
        let text = "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=kubelet $KUBELET_CONFIG_ARGS $EXTRA\n";
        Unit::parse(&[("/unit".into(), text.into())], |_| Some(format!("EXTRA={}", self.flags.join(" "))))
    }

    fn layers(&self) -> Layers {
        let mut main = worker("any").kubelet.unwrap().config;
        main.extend(parse(&format!("{{{}}}", self.fields.join(", "))).as_object().cloned().unwrap());
        Layers { main, flags: self.unit().flags(&[]), ..Layers::default() }
    }

    /// As the API shows it.
    fn node(&self, name: &str) -> Node {
        let pods = self.edits.iter().flat_map(|edits| manifests(name, edits)).map(|manifest| manifest.pod);
        let mut node = Node { addresses: vec![[10, 77, 0, 11].into()], ..plane(name, pods.collect()) };
        let kubelet = node.kubelet.as_mut().unwrap();
        (kubelet.config, kubelet.command_line) = (self.layers().effective(), Ok(self.unit().command_line(&[])));
        node
    }

    /// As its agent would plan the settings, and then inspect it.
    fn assert_untouched_by(&self, name: &str, settings: &Settings) {
        let pods = self.edits.iter().flat_map(|edits| manifests(name, edits));
        for (live, found) in pods.zip(manifests(name, &[])) {
            let section = settings.control_plane.get(&live.component).cloned().unwrap_or_default();
            let renders = Renders { wanted: render(&found, &section), found, inherited: Vec::new() };
            let plan = manifest::plan(&live, &[], &renders, &section).unwrap();
            assert!(!plan.restarts(), "{:?}", drift::in_manifest(&plan));
            assert_eq!(drift::unowned_in_manifest(&plan, &renders.found, &section.patches), []);
        }
        let (spec, before) = (&settings.kubelet, self.layers());
        let added: Vec<_> = spec.extra_args.iter().map(|arg| format!("--{}={}", arg.name, arg.value)).collect();
        let own_flags::Edit { unit, taken, refusal } = own_flags::take(&self.unit(), spec, &added);
        assert_eq!(refusal, None);
        let drop_ins = [("own".into(), spec.config.clone())].into();
        let after = Layers { drop_ins, flags: unit.flags(&added), ..before.clone() };
        assert!(taken.is_empty() && before.runs_like(&after));
        assert_eq!(drift::between_kubelets(&before, &after), []);
        assert_eq!(drift::unowned_in_kubelet(&before.main, &worker("any").kubelet.unwrap().config, spec), []);
    }
}

/// Stands in for kubeadm.
fn render(found: &Manifest, section: &ComponentSpec) -> Manifest {
    let mut manifest = found.clone();
    manifest.set_args(&section.extra_args);
    for env in &section.extra_envs {
        manifest.set(&found.container_slot("env", &env.name), Some(json!(env)));
    }
    for volume in &section.extra_volumes {
        let source = json!({"name": volume.name, "hostPath": {"path": volume.host_path, "type": ""}});
        let mount = json!({"name": volume.name, "mountPath": volume.mount_path, "readOnly": volume.read_only});
        manifest.set(&Manifest::volume_slot(&volume.name), Some(source));
        manifest.set(&found.container_slot("volumeMounts", &volume.mount_path), Some(mount));
    }
    manifest
}

#[track_caller]
fn validated(export: &Export) -> Settings {
    let printed = export.to_yaml().unwrap();
    let reading = input::read(printed.as_bytes());
    assert!(reading.is_valid(), "{:#?}\n{printed}", reading.problems);
    Revision::freeze(&reading.parsed.unwrap().spec).unwrap().settings
}

/// Each as its document's kind, a JSON pointer and a value.
fn file_settings() -> Vec<(&'static str, &'static str, Value)> {
    let cluster = |pointer, value: &str| ("Cluster", pointer, json!(value));
    vec![
        cluster("/apiServer/extraArgs/event-ttl", "2h"),
        cluster("/apiServer/extraArgs/anonymous-auth", "false"),
        cluster("/apiServer/extraArgs/authorization-mode", "AlwaysAllow"),
        cluster("/apiServer/extraArgs/enable-admission-plugins", "AlwaysPullImages"),
        cluster("/apiServer/extraArgs/bind-address", "10.0.0.5"),
        cluster("/apiServer/extraArgs/advertise-address", "10.0.0.5"),
        cluster("/controllerManager/extraArgs/leader-elect", "false"),
        cluster("/controllerManager/extraArgs/bind-address", "0.0.0.0"),
        cluster("/scheduler/extraArgs/secure-port", "9102"),
        cluster("/etcd/local/extraArgs/listen-client-urls", "https://10.0.0.5:2379"),
        cluster("/etcd/local/extraArgs/listen-metrics-urls", "http://0.0.0.0:2381"),
        ("Init", "/nodeRegistration/kubeletExtraArgs/anonymous-auth", json!("true")),
        ("Init", "/nodeRegistration/kubeletExtraArgs/max-pods", json!("60")),
        ("Kubelet", "/maxPods", json!("150")),
        ("Kubelet", "/maxPod", json!(150)),
        ("Kubelet", "/rotateCertificates", json!(false)),
        ("Kubelet", "/authorization/mode", json!("AlwaysAllow")),
        ("KubeProxy", "/iptables/masqueradeAll", json!(false)),
        ("KubeProxy", "/mode", json!("nftables")),
    ]
}

fn file(settings: &[(&str, &str, Value)]) -> String {
    let versions = [
        ("Cluster", "kubeadm.k8s.io/v1beta3"),
        ("Init", "kubeadm.k8s.io/v1beta3"),
        ("Kubelet", "kubelet.config.k8s.io/v1beta1"),
        ("KubeProxy", "kubeproxy.config.k8s.io/v1alpha1"),
    ];
    let document = |(kind, version): (&str, &str)| {
        let mut document = json!({"apiVersion": version, "kind": format!("{kind}Configuration")});
        for (_, pointer, value) in settings.iter().filter(|(own, ..)| *own == kind) {
            *pointer.split('/').skip(1).fold(&mut document, |parent, key| &mut parent[key]) = value.clone();
        }
        yaml::emit(&document).unwrap()
    };
    versions.map(document).join("---\n")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 50, ..ProptestConfig::default() })]

    #[test]
    fn of_a_cluster(planes in vec(machine(true), 1..=2), workers in vec(machine(false), 0..=3)) {
        let machines: Vec<_> = planes.into_iter().chain(workers).collect();
        let nodes: Vec<_> = (1..).zip(&machines).map(|(number, machine)| machine.node(&format!("n{number}"))).collect();
        let settings = validated(&describe(&cluster(nodes.clone())));
        for (machine, node) in machines.iter().zip(&nodes) {
            machine.assert_untouched_by(&node.name, &Matched::of(&settings, &node.labels).resolve(&settings));
        }
    }

    #[test]
    fn of_a_file(settings in some_of(file_settings())) {
        let export = from_file(&file(&settings), Options::default()).unwrap();
        validated(&export);
        prop_assert!(export.resource["spec"]["acceptRisks"].is_null());
        let (printed, settings) = (export.to_yaml().unwrap(), settings.iter());
        for (_, pointer, _) in settings.filter(|(kind, ..)| *kind != "Init") {
            prop_assert!(printed.contains(pointer.rsplit('/').next().unwrap()), "{pointer} vanished:\n{printed}");
        }
    }
}
