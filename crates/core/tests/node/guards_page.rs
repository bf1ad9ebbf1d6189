//! Keeps the guards' page and the code in step, in both directions.

use std::collections::BTreeSet;

use kubeturn_api::{crds, locked};
use kubeturn_core::{items, text};

use crate::guards::locked_parts_of_the_pod;

const PAGE: &str = include_str!("../../../../docs/guards.md");

/// The cells of each row of the table under a heading.
fn rows(heading: &str) -> Vec<Vec<&'static str>> {
    let section = PAGE.split_once(&format!("# {heading}\n")).unwrap().1.split("\n#").next().unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect()
}

fn names(heading: &str) -> BTreeSet<&'static str> {
    rows(heading).iter().flat_map(|row| row[0].split('`').skip(1).step_by(2)).collect()
}

#[test]
fn locked_flags() {
    let row = |locked: &locked::LockedFlags| {
        let flags = format!("`{}`", locked.flags.join("`, `"));
        vec![format!("`{}`", locked.component.section()), flags, locked.reason.into(), locked.instead.into()]
    };
    assert_eq!(rows("Flags"), locked::FLAGS.iter().map(row).collect::<Vec<_>>());
}

#[test]
fn locked_kubelet_fields() {
    let row = |(field, flag): &(&str, &str)| {
        assert!(locked::refusal_of(kubeturn_api::Component::Kubelet, flag).is_some(), "{flag} is not locked");
        vec![format!("`{field}`"), format!("`{flag}`")]
    };
    assert_eq!(rows("Kubelet fields"), locked::KUBELET_FIELDS.iter().map(row).collect::<Vec<_>>());
}

#[test]
fn locked_volumes() {
    let row = |(component, name): &(kubeturn_api::Component, &str)| {
        let (section, name) = (format!("`{}`", component.section()), format!("`{name}`"));
        vec![section, name, locked::VOLUME_REASON.into(), locked::VOLUME_INSTEAD.into()]
    };
    assert_eq!(rows("Volumes"), locked::VOLUMES.iter().map(row).collect::<Vec<_>>());
}

#[test]
fn locked_fields() {
    let general =
        |name: &'static str| if name.starts_with("metadata.annotations") { "kubeadm.kubernetes.io/*" } else { name };
    assert_eq!(names("The pod"), locked_parts_of_the_pod().iter().map(|(_, name)| general(name)).collect());
}

#[test]
fn flags_that_would_disable_kubeturn() {
    let calls = include_str!("../../src/guards/agent.rs").split("forbid(").skip(1);
    assert_eq!(
        names("Changes that would disable kubeturn"),
        calls.map(|call| call.split('"').nth(1).unwrap()).collect()
    );
}

#[test]
fn waivable_guards() {
    let [crd, _] = crds();
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    let guards = items(&spec["acceptRisks"]["items"]["properties"]["guard"]["enum"]);
    assert_eq!(names("Guards that can be waived"), guards.iter().map(text).collect());
    for field in names("kubeadm fields that kubeturn does not offer") {
        let schema = spec.pointer(&format!("/{}", field.replace('.', "/properties/")));
        assert_eq!(schema, None, "{field} is offered");
    }
}
