//! What an upgrade means for the spec and for one node.

use jiff::Timestamp;
use kubeturn_api::Component::{Etcd, Scheduler};
use kubeturn_api::{AcceptedRisk, Guard, Version};
use kubeturn_core::manifest::{self, Manifest, Owned, Plan, Renders};
use kubeturn_core::upgrade::rejected::Rejected;
use kubeturn_core::upgrade::{self, etcd, kubelet, pods, removed_apis};
use kubeturn_core::{guards, yaml};

use crate::{Node, args, render, section, spec};

fn v(text: &str) -> Version {
    Version::read(text).unwrap()
}

#[test]
fn a_version_and_its_address_have_one_spelling() {
    let freeze = |text: &str| upgrade::freeze(&spec(text));
    let plain = freeze("kubernetesVersion: v1.34.3").unwrap();
    let typed =
        "{kubernetesVersion: ' 1.34.3', upgrade: {emulate: true, binaries: {baseURL: 'https://dl.k8s.io/release/'}}}";
    assert_eq!(freeze(typed).unwrap(), plain);
    let url = upgrade::download_url(&plain.unwrap(), "arm64", "kubelet");
    assert_eq!(url, "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet");
    for wrong in ["v1.34", "stable", "v1.34.3-rc.1", "v1.34.03", "v1.34.3/../x", "''", "v1.+34.3"] {
        assert!(freeze(&format!("kubernetesVersion: {wrong}")).unwrap_err().contains("one release"), "{wrong}");
    }
    for wrong in ["mirror.example", "ftp://a", "https://a?b", "https://a b", "https://", "https://me:secret@a"] {
        let error = freeze(&format!("upgrade: {{binaries: {{baseURL: '{wrong}'}}}}")).unwrap_err();
        assert!(error.starts_with("upgrade.binaries.baseURL") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_version_is_read_from_tags_and_from_what_programs_print() {
    assert_eq!(Version::of_image("host:5000/etcd:3.5.21-0@sha256:ab"), Some(v("3.5.21")));
    assert_eq!(Version::of_image("host:5000/etcd"), None);
    assert_eq!(Version::printed("Client Version: v1.34.3+vendor.1\nKustomize Version: v5.7.1"), Some(v("1.34.3")));
}

/// What a kubeadm renders whose image has this tag, and that sets this flag.
fn kubeadm(node: &Node, tag: &str, flag: &str, fields: &str) -> Renders {
    let mut found = node.found.clone();
    found.set(&found.image_slot(), Some(format!("registry/it:{tag}").into()));
    found.set_flag(flag, &[format!("--{flag}=1")]);
    Renders { wanted: render(&found, &section(fields)), found, inherited: Vec::new() }
}

fn is_allowed(plan: &Plan) -> bool {
    guards::check(&pods::for_guards(plan, &[plan.after.image_slot()]), guards::Facts::default()).is_empty()
}

#[test]
fn a_trial_is_given_back_and_the_final_version_is_not() {
    let (node, fields) = (Node::new(Scheduler), args("v=2"));
    let (old, new) = (kubeadm(&node, "v1.33.4", "old", &fields), kubeadm(&node, "v1.34.3", "new", &fields));
    let mut live = old.found.clone();
    live.set_flag("by-hand", &["--by-hand".into()]);
    let plain =
        |live: &Manifest, owned: &[Owned], renders| manifest::plan(live, owned, renders, &section(&fields)).unwrap();
    let before = plain(&live, &[], &old);

    let for_trial = pods::for_trial(&old, &new.wanted, v("1.33.4"));
    let trial = plain(&before.after, &before.owned, &for_trial);
    assert_eq!(
        (trial.after.version(), trial.after.values("emulated-version")),
        (Some(v("1.34.3")), vec!["1.33".into()])
    );
    assert!(is_allowed(&trial) && !guards::check(&trial, guards::Facts::default()).is_empty());
    assert!(plain(&trial.after, &trial.owned, &old).after.differences(&before.after).is_empty());

    for start in [&trial, &before] {
        let done = pods::plan(&start.after, &start.owned, &old, &new, &section(&fields)).unwrap();
        assert_eq!(done.after.differences(&new.wanted), [manifest::Slot::Flag("by-hand".into())]);
        assert!(!pods::plan(&done.after, &done.owned, &old, &new, &section(&fields)).unwrap().restarts());
        // Not even a kubeadm that is still the old one takes it back.
        assert!(!plain(&done.after, &done.owned, &old).restarts());
    }
}

#[test]
fn a_patch_cannot_choose_an_image_under_cover_of_an_upgrade() {
    let (node, fields) = (Node::new(Scheduler), crate::container_patch(Scheduler, "image: other"));
    let (old, new) = (kubeadm(&node, "v1.33.4", "old", ""), kubeadm(&node, "v1.34.3", "new", ""));
    assert!(!is_allowed(&pods::plan(&old.found, &[], &old, &new, &section(&fields)).unwrap()));
}

#[test]
fn etcd_has_no_trial_and_never_goes_down() {
    let node = Node::new(Etcd);
    let [old, new, own] = ["3.5.21-0", "3.6.4-0", "3.6.9-0"].map(|tag| kubeadm(&node, tag, "same", ""));
    assert_eq!(pods::for_trial(&old, &new.wanted, v("1.33.4")).wanted, old.wanted);
    let after = |live: &Renders| pods::plan(&live.found, &[], &old, &new, &section("")).unwrap().after.version();
    assert_eq!([after(&old), after(&own)], [Some(v("3.6.4")), Some(v("3.6.9"))]);
}

#[test]
fn etcd_must_be_new_enough_for_its_step() {
    let objection = |members: &[&str], target| etcd::objection(members.iter().map(|text| v(text)), v(target));
    assert!(
        objection(&["3.5.21", "3.5.16"], "3.6.4")
            .unwrap()
            .contains("3.5.16 is too old for that step, which needs 3.5.20")
    );
    assert!(objection(&["3.6.5"], "3.7.0").unwrap().contains("needs 3.6.11"));
    assert!(objection(&["3.5.26"], "3.7.0").unwrap().contains("cannot skip"));
    assert_eq!([objection(&["3.5.20", "3.6.4"], "3.6.4"), objection(&["3.5.16"], "3.5.21")], [None, None]);

    let warns = |member, target| etcd::warning([v(member)], v(target)).is_some();
    assert!(warns("3.5.21", "3.6.5") && !warns("3.5.26", "3.6.5") && !warns("3.5.21", "3.5.24"));

    let is_one_way =
        |target, others: &[Option<&str>]| etcd::is_one_way(v("3.5.21"), v(target), others.iter().map(|it| it.map(v)));
    assert!(is_one_way("3.6.4", &[]) && is_one_way("3.6.4", &[Some("3.6.4"), None]));
    assert!(!is_one_way("3.6.4", &[Some("3.6.4"), Some("3.5.21")]) && !is_one_way("3.5.24", &[]));
}

#[test]
fn what_a_program_rejects_is_taken_off_its_command_line() {
    let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
    let line = words("kubelet --old x --feature-gates=A=true,kube:AB=true --feature-gates AB=false,C=true --v=2");
    let without = |error| Rejected::named_in(error).unwrap().take_from(&line).join(" ");
    assert_eq!(without("Error: unknown flag: --old"), line.join(" ").replace(" --old x", ""));
    let rest = "kubelet --old x --feature-gates=A=true --feature-gates C=true --v=2";
    assert_eq!(without("[unrecognized feature gate: AB, unrecognized feature gate: C]"), rest);
    assert_eq!(without("cannot set feature gate AB to false, feature is locked to true"), rest);
    assert_eq!(Rejected::named_in("cannot read the file"), None);
}

#[test]
fn each_removed_api_is_named_once_until_it_is_waived() {
    let gauge = |resource, removed, sub| {
        format!(
            "apiserver_requested_deprecated_apis{{group=\"g.k8s.io\",removed_release=\"{removed}\",resource=\"{resource}\",subresource=\"{sub}\",version=\"v1beta1\"}} 1\n"
        )
    };
    let lines = [("a", "1.34", ""), ("a", "1.34", "status"), ("b", "1.34", ""), ("c", "1.35", ""), ("d", "", "")];
    let metrics = lines.map(|(resource, removed, sub)| gauge(resource, removed, sub)).concat()
        + "process_start_time_seconds 1.7e+09\n";
    let why = removed_apis::objection(&metrics, v("1.34.3"), &[]).unwrap();
    assert!(why.contains("serves a.v1beta1.g.k8s.io, b.v1beta1.g.k8s.io, which"), "{why}");
    let waived =
        ["a", "b"].map(|name| AcceptedRisk { guard: Guard::RemovedApi, field: format!("{name}.v1beta1.g.k8s.io") });
    assert_eq!(removed_apis::objection(&metrics, v("1.34.3"), &waived), None);

    let doubt =
        |seconds: i64| removed_apis::doubt(&metrics, "cp1", Timestamp::from_second(1_700_000_000 + seconds).unwrap());
    assert!(doubt(600).unwrap().contains("cp1 started 10 min ago") && doubt(90_000).is_none());
}

#[test]
fn the_kubelet_keeps_its_own_values_and_takes_what_kubeadm_adds() {
    let tree = |text: &str| yaml::parse(text).unwrap().as_object().unwrap().clone();
    let own = tree("{maxPods: 9, endpoint: '', evictionHard: {a: 1}, byHand: true}");
    let written = tree("{maxPods: 110, endpoint: socket, evictionHard: {b: 2}, new: {}}");
    let both = tree("{maxPods: 9, endpoint: socket, evictionHard: {a: 1}, byHand: true, new: {}}");
    assert_eq!(kubelet::keep_own_values(&written, &own), both);

    let file = "ARGS=\"--a=1 --pod-infra-container-image=pause:3.10\"\n";
    assert_eq!(kubelet::expected_flags(file, v("1.34.3")), file);
    assert_eq!(kubelet::expected_flags(file, v("1.35.0")), "ARGS=\"--a=1 \"\n");
}
