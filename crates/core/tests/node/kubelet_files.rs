//! `kubelet.files`, from the spec to a worker's settings.

use kubeturn_api::{KeyRef, KubeletSpec};
use kubeturn_core::files::{self, Source, Sources};
use kubeturn_core::kubelet::files::uses_profile;
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::{Revision, changed};
use serde_json::json;

use crate::spec;

fn freeze(files: &str) -> Result<KubeletSpec, String> {
    let text = format!("kubelet: {{files: [{files}]}}").replace("SUM", &"Ab".repeat(32));
    Revision::freeze(&spec(&text)).map(|revision| revision.settings.kubelet)
}

#[test]
fn a_flag_gets_the_file_or_its_folder_once() {
    let program = |name| {
        format!(
            "{{name: {name}, flag: --image-credential-provider-bin-dir, url: 'https://h/{name}', sha256: 'sha256:SUM'}}"
        )
    };
    let frozen = freeze(&format!("{}, {}, {{name: c, flag: x, content: t}}", program("b"), program("a"))).unwrap();
    let flags = json!([
        {"name": "image-credential-provider-bin-dir", "value": "/opt/kubeturn/kubelet-programs"},
        {"name": "x", "value": "/etc/kubeturn/kubelet-files/c"},
    ]);
    assert_eq!(json!(frozen.extra_args), flags);
    assert_eq!(
        json!(frozen.files[0]),
        json!({"name": "a", "type": "Program", "url": "https://h/a", "sha256": "ab".repeat(32)})
    );
}

#[test]
fn what_could_not_work_is_refused_with_its_cause() {
    let profile = |json: &str| format!("{{name: f, type: SeccompProfile, content: '{json}'}}");
    let cases = [
        ("{name: f, secretKeyRef: {name: s, key: k}}", "no Secret may reach"),
        ("{name: f}", "exactly one of"),
        ("{name: f, content: t, url: 'https://h/f', sha256: SUM}", "exactly one of"),
        ("{name: ../f, content: t}", "not a plain file name"),
        ("{name: f, content: t}, {name: f, content: u}", "f twice"),
        ("{name: f, url: 'https://h/f'}", "both url and sha256"),
        ("{name: f, content: t, sha256: SUM}", "both url and sha256"),
        ("{name: f, url: 'https://h/f', sha256: abc}", "64 hex digits"),
        ("{name: f, url: 'https://u:p@h/f', sha256: SUM}", "user or password"),
        ("{name: f, type: File, url: 'https://h/f', sha256: SUM}", "only a Program"),
        ("{name: f, type: Program, content: 'echo'}", "#!/bin/sh"),
        (r##"{name: f, type: Program, content: "#!/bin/sh\r\n"}"##, "Windows line endings"),
        (r#"{name: f, content: "\0"}"#, "files: f has the control character U+0000"),
        ("{name: f, flag: x, content: t}, {name: g, flag: x, content: t}", "also set to"),
        ("{name: f, flag: kubeconfig, content: t}", "kubeconfig"),
        (&profile("defaultAction: x"), "not JSON"),
        (&profile("{}"), "needs a defaultAction"),
        (&profile(r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscall": []}"#), "\"syscall\""),
        (&profile(r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"name": "x"}]}"#), "\"name\""),
        (&format!("{{name: f, content: {}}}", "x".repeat(50_000)), "the limit is 49152"),
    ];
    for (files, cause) in cases {
        let why = freeze(files).unwrap_err();
        assert!(why.starts_with("kubelet.") && why.contains(cause), "{files:.200}: {why}");
    }
    let marked = r#"{name: f, type: SeccompProfile, content: "\uFEFF{\"defaultAction\": \"SCMP_ACT_LOG\"}\r\n"}"#;
    assert!(freeze(marked).unwrap().files[0].content.as_ref().unwrap().starts_with('{'));
}

#[test]
fn a_config_map_is_frozen_as_its_text() {
    let wish = spec(
        "overrides: [{name: o, nodeSelector: {}, kubelet: {files: [{name: f, configMapKeyRef: {name: c, key: k}}]}}]",
    );
    let source = Source::ConfigMap(KeyRef { name: "c".into(), key: "k".into() });
    assert_eq!(
        files::references(&wish).collect::<Vec<_>>(),
        [("overrides[o].kubelet.files: f".into(), source.clone())]
    );
    let frozen = |text: &str| {
        Revision::freeze_with(&wish, &Sources { texts: [(source.clone(), text.into())].into(), ..Sources::default() })
    };
    let (old, new) = (frozen("a").unwrap(), frozen("b").unwrap());
    assert_eq!(changed(&old.settings, &new.settings), ["overrides[o].kubelet.files[f]"]);
    let own = Matched::only(0).resolve(&new.for_workers().settings);
    assert_eq!(json!(own.kubelet.files), json!([{"name": "f", "type": "File", "content": "b"}]));
    assert!(Revision::freeze(&wish).unwrap_err().contains("is not text in the ConfigMap c"));
    Revision::freeze_with(&wish, &Sources::unread(&wish, "/pki".into())).unwrap();
}

#[test]
fn only_an_override_may_name_a_file_in_a_field() {
    let section = "kubelet: {config: {resolvConf: /etc/kubeturn/kubelet-files/r}, files: [{name: r, content: t}]}";
    assert!(Revision::freeze(&spec(section)).unwrap_err().contains("does not have yet when it joins"));
    Revision::freeze(&spec(&format!("overrides: [{{name: o, nodeSelector: {{}}, {section}}}]"))).unwrap();
}

#[test]
fn a_profile_is_found_wherever_a_pod_names_it() {
    let part = json!({"securityContext": {"seccompProfile": {"localhostProfile": "kubeturn/p"}}});
    for spec in [part.clone(), json!({"containers": [{}, part]}), json!({"initContainers": [part]})] {
        let pod = json!({"spec": spec});
        assert!(uses_profile(&pod, "p") && !uses_profile(&pod, "q"));
    }
}
