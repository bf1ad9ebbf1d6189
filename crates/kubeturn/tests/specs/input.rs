//! Files as people type them.

use kubeturn::input::{self, Severity};
use kubeturn_core::revision::Revision;
use proptest::prelude::*;

const HEAD: &str = "apiVersion: kubeturn.dev/v1alpha1\nkind: ClusterConfig\nmetadata:\n  name: cluster\nspec:\n";

fn revision(file: &[u8]) -> String {
    let reading = input::read(file);
    assert_eq!(reading.problems, [], "{}", String::from_utf8_lossy(file));
    Revision::freeze(&reading.parsed.unwrap().spec).unwrap().id
}

/// Each problem as `line: message => fix`.
fn problems(file: &str) -> Vec<String> {
    let show = |problem: input::Problem| {
        let mark = if problem.severity == Severity::Warning { "warning: " } else { "" };
        format!("{}: {mark}{} => {}", problem.line, problem.message, problem.fix.unwrap_or_default())
    };
    input::read(file.as_bytes()).problems.into_iter().map(show).collect()
}

/// The spec starts on line 6.
#[track_caller]
fn assert_problem(spec: &str, parts: &[&str]) {
    let found = problems(&format!("{HEAD}  {}\n", spec.replace('\n', "\n  ")));
    assert!(
        found.len() == 1 && found[0].starts_with(parts[0]) && parts.iter().all(|part| found[0].contains(part)),
        "{spec}: {found:#?}"
    );
}

#[test]
fn other_spellings_mean_what_the_clean_form_means() {
    let clean = format!(
        "{HEAD}  scheduler:\n    extraArgs: [{{name: v, value: '2'}}]\n  controllerManager:\n    extraArgs: [{{name: v, value: '2'}}]\n  kubelet:\n    config: {{maxPods: 150}}\n"
    );
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: policy}\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        clean.replace("name: v", "name: --v"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', " # é\n# more\n"),
        format!(
            "{HEAD}  scheduler: &loud\n    extraArgs: [{{name: v, value: '2'}}]\n  controllerManager:\n    <<: *loud\n  kubelet:\n    config: {{maxPods: 150}}\n"
        ),
        format!("---\n# nothing\n---\n{other}---\n{clean}---\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {}", clean.replace('\n', "\n  ")),
        clean.replace("{maxPods", "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods"),
        format!(
            "{clean}  apiServer:\n  rollout: {{windows: [{{start: 02:00, duration: 4h}}]}}\nstatus: {{anything: 1}}\n"
        ),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(revision(&form), revision(clean.as_bytes()));
    }
}

#[test]
fn an_unquoted_value_is_given_back_as_it_was_written() {
    for written in ["2", "0644", "1.10", "1e3", "0x1F", "no", "On", "true", "1_000"] {
        let spec = format!("scheduler: # é\n  extraArgs:\n  - name: v\n    value: {written} # why");
        assert_problem(&spec, &["9: spec.scheduler.extraArgs[0].value is a", &format!("=> quote it: \"{written}\"")]);
    }
}

#[test]
fn an_ambiguous_form_gets_its_line_its_field_and_the_fix() {
    let cases: &[(&str, &[&str])] = &[
        (
            "apiServer:\n  extraArgs:\n    event-ttl: 2h\n    v: 010",
            &["7: spec.apiServer.extraArgs is a map", "[{name: event-ttl, value: \"2h\"}, {name: v, value: \"010\"}]"],
        ),
        ("apiServer:\n  extraArgs:\n  - --v=2", &["8: spec.apiServer.extraArgs[0]", "write {name: v, value: \"2\"}"]),
        ("apiServer:\n  extraArgs:\n  - {name: v}", &["8: spec.apiServer.extraArgs[0].value is missing"]),
        ("apiServer:\n  extraArgs:\n  - {name: v, vaule: '1'}", &["8: ", "vaule is not a field => write value"]),
        ("apiserver: {}", &["6: spec.apiserver is not a field => write apiServer"]),
        ("kubelet:\n  config:\n    maxpods: 1", &["8: spec.kubelet.config.maxpods", "write maxPods"]),
        ("kubelet:\n  config:\n    somethingNew: 1", &["8: warning: spec.kubelet.config.somethingNew"]),
        ("rollout:\n  nodeTimeout: 300", &["7: spec.rollout.nodeTimeout", "add a unit"]),
        ("rollout:\n  approval: manual", &["7: spec.rollout.approval", "write Manual"]),
        ("rollout:\n  paused: 'true'", &["7: spec.rollout.paused", "without quotes"]),
        ("rollout:\n  windows:\n  - {days: [Saturday], start: '02:00', duration: 1h}", &["8: ", "write Sat"]),
        (
            "rollout:\n  windows:\n  - start: '02:00'\n    duration: 1h\n    timeZone: Berlin",
            &["10: rollout.windows[0].timeZone"],
        ),
        ("scheduler: {}\nscheduler: {}", &["7: not valid YAML", "scheduler"]),
        ("coreDNS:\n  resources:\n    limits: {}\n    limits: {}", &["9: not valid YAML", "limits"]),
        ("scheduler:\n\textraArgs: []", &["7: not valid YAML"]),
    ];
    for (spec, parts) in cases {
        assert_problem(spec, parts);
    }
}

#[test]
fn guards_run_with_no_cluster() {
    let flag = |name: &str, value: &str| {
        format!("apiServer:\n  extraArgs:\n  - {{name: v, value: '1'}}\n  - {{name: --{name}, value: '{value}'}}")
    };
    let drops = flag("enable-admission-plugins", "AlwaysPullImages");
    assert_problem(&drops, &["9: apiServer.enable-admission-plugins", "NodeRestriction", "{guard: DropsDefault"]);
    assert_problem(&flag("secure-port", "6443"), &["9: apiServer.secure-port cannot change"]);
    assert_problem(&flag("anonymous-auth", "false"), &["9: apiServer.anonymous-auth", "401"]);
    assert_problem(
        &flag("service-account-issuer", "https://x.example"),
        &["9: warning: apiServer.service-account-issuer"],
    );
    assert_problem(
        "kubelet:\n  config:\n    authorization:\n      mode: AlwaysAllow",
        &["9: kubelet.config.authorization.mode"],
    );
    assert_problem("kubelet:\n  config:\n    cgroupDriver: systemd", &["8: kubelet.config.cgroupDriver cannot change"]);
    let overridden = "overrides:\n- name: a\n  nodeSelector: {}\n  scheduler:\n    extraArgs:\n    - {name: leader-elect, value: 'false'}";
    assert_problem(overridden, &["11: overrides[a].scheduler.leader-elect"]);
    let waived = format!(
        "{HEAD}  {}\n  acceptRisks: [{{guard: DropsDefault, field: apiServer.enable-admission-plugins}}]",
        drops.replace('\n', "\n  ")
    );
    assert_eq!(problems(&waived), [""; 0]);
}

#[test]
fn a_file_that_is_something_else_says_so() {
    for (file, words) in [
        (String::new(), "1: the file has no ClusterConfig"),
        ("just words".into(), "1: the file has no ClusterConfig"),
        ("apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\n".into(), "1: the file has no ClusterConfig"),
        ("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n".into(), "kubeturn export --from"),
        (format!("{HEAD}---\n{HEAD}"), "7: this is a second ClusterConfig"),
        (HEAD.replace("name: cluster", "name: prod"), "4: metadata.name must be cluster"),
        (HEAD.replace("v1alpha1", "v1"), "1: apiVersion must be kubeturn.dev/v1alpha1"),
        (format!("{HEAD}apiServer: {{}}\n"), "6: apiServer is not a field"),
    ] {
        let found = problems(&file);
        assert!(found.len() == 1 && found[0].contains(words), "{file}: {found:?}");
    }
}

#[test]
fn limits_are_stated() {
    // As much as the program's main thread has. Unoptimized, a level of YAML takes over 40 KiB.
    std::thread::Builder::new().stack_size(8 << 20).spawn(check_limits).unwrap().join().unwrap();
}

fn check_limits() {
    let nested = |levels: usize| format!("{}1{}", "{a: ".repeat(levels), "}".repeat(levels));
    assert_problem(&format!("kubelet:\n  config: {}", nested(33)), &["7: kubelet.config is nested more than 32"]);
    assert_problem(
        &format!("scheduler:\n  patches:\n  - patch: '{}'", nested(40)),
        &["8: scheduler.patches[0] is nested"],
    );
    assert_problem(&format!("kubelet:\n  config: {}", nested(100_000)), &["7: ", "at most 48 levels"]);
    let doubling = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    assert_problem(&format!("a0: &a0 x\n{}", doubling.collect::<Vec<_>>().concat()), &["", "100000 keys and values"]);
    assert_problem(&"#".repeat(input::SIZE_LIMIT), &["1: the file has more than 1572864 bytes"]);
}

proptest! {
    #[test]
    fn no_damage_makes_it_panic(at in 0..400_usize, length in 0..30_usize, insert in "[-:{}\\[\\]&*!|>'\"#, a-z0-9é\n]{0,6}") {
        let mut file = include_bytes!("../../../../config/examples/kubelet-pools.yaml").to_vec();
        let at = at.min(file.len());
        file.splice(at..(at + length).min(file.len()), insert.bytes());
        let reading = input::read(&file);
        prop_assert!(reading.parsed.is_some() || !reading.is_valid());
    }
}
