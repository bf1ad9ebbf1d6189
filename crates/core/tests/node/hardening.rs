//! Modes and owners: what is tightened, what is remembered, and what comes back.

use std::collections::BTreeMap;
use std::path::Path;

use kubeturn_api::{Component, FileModes};
use kubeturn_core::hardening::{self, Access, AccessChanges, Owner, ROOT, Rule};
use kubeturn_core::manifest::Manifest;
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::Revision;
use serde_json::json;

use crate::{fixture, spec};

const OTHER: Owner = Owner { user: 7, group: 8 };

/// What the file has afterwards.
fn step(rule: Option<Rule>, remembered: &mut AccessChanges, mode: u32, owner: Owner) -> (u32, Owner) {
    let (path, now) = (Path::new("/f"), Access { mode, owner });
    let rules: BTreeMap<_, _> = rule.map(|rule| (path.into(), rule)).into_iter().collect();
    let plan = hardening::plan(&rules, remembered, &[(path.into(), now)].into());
    *remembered = plan.remembered;
    let after = plan.changes.get(path).map_or(now, |change| change.new);
    (after.mode, after.owner)
}

#[test]
fn the_first_mode_and_owner_come_back_after_any_repairs() {
    let remembered = &mut AccessChanges::new();
    for (mode, owner) in [(0o644, OTHER), (0o600, ROOT), (0o666, ROOT), (0o600, ROOT)] {
        assert_eq!(step(Some(Rule::PRIVATE), remembered, mode, owner), (0o600, ROOT));
    }
    assert_eq!(step(None, remembered, 0o600, ROOT), (0o644, OTHER));
    assert!(remembered.is_empty());
}

#[test]
fn a_stricter_mode_stays_whoever_set_it() {
    let remembered = &mut AccessChanges::new();
    assert_eq!(step(Some(Rule::PUBLIC), remembered, 0o400, ROOT), (0o400, ROOT));
    assert!(remembered.is_empty());

    step(Some(Rule::PRIVATE), remembered, 0o644, OTHER);
    assert_eq!(step(Some(Rule::PRIVATE), remembered, 0o400, ROOT), (0o400, ROOT));
    assert_eq!(step(None, remembered, 0o400, ROOT), (0o400, OTHER));
}

#[test]
fn a_folder_among_the_certificates_keeps_its_mode() {
    let modes = ["pki/etcd", "pki/ca.crt", "pki/ca.key"]
        .map(|path| Rule::in_pki(Path::new(path)).apply(Access { mode: 0o775, owner: OTHER }).to_string());
    assert_eq!(modes, ["0775 0:0", "0644 0:0", "0600 0:0"]);
}

#[test]
fn an_override_turns_it_off_and_the_default_is_no_change() {
    assert!(Revision::freeze(&spec("hardening: {fileModes: Unchanged}")).unwrap().is_empty());
    let text =
        "{hardening: {fileModes: CIS}, overrides: [{name: o, nodeSelector: {}, hardening: {fileModes: Unchanged}}]}";
    let settings = Revision::freeze(&spec(text)).unwrap().for_workers().settings;
    let modes = [Matched::default(), Matched::only(0)].map(|matched| matched.resolve(&settings).hardening.file_modes);
    assert_eq!(modes, [Some(FileModes::Cis), None]);
}

#[test]
fn a_pod_that_would_lose_its_files_is_recognised() {
    let mut etcd = Manifest::parse(Component::Etcd, fixture(Component::Etcd)).unwrap();
    let judge = |etcd: &Manifest| (hardening::runs_as_other_user(etcd), hardening::can_enter_any_folder(etcd));
    assert_eq!(judge(&etcd), (false, true));
    etcd.pod["spec"]["securityContext"]["runAsUser"] = 999.into();
    assert_eq!(judge(&etcd), (true, true));
    etcd.container_mut().unwrap()["securityContext"] = json!({"runAsUser": 0, "capabilities": {"drop": ["all"]}});
    assert_eq!(judge(&etcd), (false, false));
}
