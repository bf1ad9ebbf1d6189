//! A script that reads `-o json` keeps working: each command runs again on the API's recorded answers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::{Command, Output};

use kubeturn_core::{items, text};
use serde_json::{Value, json};

use crate::{PROGRAM, api_server, entries, parts, read_json, releases};

/// What scripts branch on. Other values, such as messages and times, may differ.
const VERDICTS: [&str; 7] = ["state", "reason", "verdict", "valid", "done", "annotation", "kind"];

/// Each field with its type. The items of a list count as one.
fn fields(value: &Value) -> BTreeSet<String> {
    let describe = |(pointer, part): (String, &Value)| {
        let steps = pointer.split('/').map(|step| if step.parse::<usize>().is_ok() { "*" } else { step });
        let kind = match part {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "list",
            Value::Object(_) => "object",
        };
        format!("{}: {kind}", steps.collect::<Vec<_>>().join("/"))
    };
    parts(value).into_iter().map(describe).collect()
}

/// A plan's Job is gone before it can be recorded. This one ends as the release's did.
fn add_plan_job(answers: &mut Value, printed: &Value) {
    let last_line = match printed.get("plan") {
        Some(plan) => json!({"planned": plan}),
        None => json!({"refused": {"reason": printed["reason"], "message": printed["message"]}}),
    };
    let core = "/api/v1/namespaces/kubeturn-system";
    let pod = json!({"metadata": {"name": "plan"}, "status": {"phase": "Succeeded"}});
    answers["/apis/batch/v1/namespaces/kubeturn-system/jobs"] = json!({"metadata": {"uid": "job"}});
    answers[format!("{core}/configmaps")] = json!({"metadata": {}});
    answers[format!("{core}/pods")] = json!({"metadata": {}, "items": [pod]});
    answers[format!("{core}/configmaps/kubeturn-plan")] = json!({"data": {"answer.json": last_line.to_string()}});
}

fn run_again(case: &Value, answers: Value) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let [kubeconfig, input] = ["kubeconfig", "input"].map(|name| folder.path().join(name));
    fs::write(&kubeconfig, api_server::start(answers).to_string()).unwrap();
    fs::write(&input, text(&case["input"])).unwrap();
    let mut command = Command::new(PROGRAM);
    command.env_clear().env("KUBECONFIG", kubeconfig).stdin(File::open(input).unwrap());
    command.args(items(&case["args"]).iter().map(text)).args(["-o", "json"]).output().unwrap()
}

#[test]
fn going_back_to_a_released_spec_keeps_the_present_rollout() {
    for release in releases() {
        let case = read_json(&release.join("output/history-revision.json"));
        let mut answers = read_json(&release.join("api/ready.json"));
        let rollout = json!({"approval": "Manual", "controlPlane": {"standIn": true}});
        answers["/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster"]["spec"] = json!({"rollout": rollout});
        let output = run_again(&case, answers);

        let mut expected = case["printed"].clone();
        expected["spec"]["rollout"] = rollout;
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
        assert!(String::from_utf8_lossy(&output.stderr).contains("acceptRisks waives RehearsalInconclusive"));
    }
}

#[test]
fn every_released_json_field_is_still_printed() {
    for release in releases() {
        for path in entries(&release.join("output")) {
            let (file, case) = (path.display(), read_json(&path));
            let released = &case["printed"];
            let mut answers = read_json(&release.join(format!("api/{}.json", text(&case["api"]))));
            if case["args"][0] == "plan" {
                add_plan_job(&mut answers, released);
            }
            let output = run_again(&case, answers);
            let errors = String::from_utf8_lossy(&output.stderr);
            assert_eq!(json!(output.status.code()), case["exitCode"], "{file}: {errors}");

            let today: Value = serde_json::from_slice(&output.stdout).unwrap();
            let lost: Vec<_> = fields(released).difference(&fields(&today)).cloned().collect();
            assert_eq!(lost, [""; 0], "{file}");
            for (name, value) in VERDICTS.iter().filter_map(|name| Some((name, released.get(name)?))) {
                assert_eq!(&today[name], value, "{file}: {name}");
            }
        }
    }
}
