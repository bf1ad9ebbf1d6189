//! What the commands print, compared with `snapshots`. `KUBETURN_REWRITE_SNAPSHOTS=1` writes those anew.
#![allow(clippy::unwrap_used)]

#[path = "../released/api_server.rs"]
mod api_server;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use kubeturn_core::yaml;
use serde_json::{Value, json};

const CONFIG: &str = "/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster";
const NODES: &str = "/apis/kubeturn.dev/v1alpha1/nodestates";
const MAILBOX: &str = "/api/v1/namespaces/kubeturn-system/configmaps/kubeturn-plan";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/output")
}

fn fixture(name: &str) -> Value {
    let seen = Timestamp::now() - SignedDuration::from_mins(5);
    let text = fs::read_to_string(folder().join(name)).unwrap();
    yaml::parse(&text.replace("FIVE_MINUTES_AGO", &seen.to_string())).unwrap()
}

/// The API's answers, for a cluster whose last change was undone.
fn cluster() -> Value {
    let mut answers = fixture("cluster.yaml");
    answers[format!("{NODES}/cp1")] = answers[NODES]["items"][0].clone();
    answers
}

/// The same, where the Job of a plan or an inspection gives this answer.
fn answering(name: &str) -> Value {
    let mut answers = cluster();
    answers[MAILBOX] = json!({"data": {"answer.json": fixture("answers.yaml")[name].to_string()}});
    answers
}

#[track_caller]
fn assert_prints(name: &str, answers: &Value, commands: &[&str]) {
    let scratch = tempfile::tempdir().unwrap();
    let kubeconfig = scratch.path().join("kubeconfig");
    fs::write(&kubeconfig, api_server::start(answers.clone()).to_string()).unwrap();
    let run = |args: &&str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubeturn"));
        let output = command.env_clear().env("KUBECONFIG", &kubeconfig).args(args.split(' ')).output().unwrap();
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        format!("$ kubeturn {args}\n{printed}({})\n", output.status)
    };
    let printed = commands.iter().map(run).collect::<Vec<_>>().join("\n");
    let path = folder().join(format!("snapshots/{name}.txt"));
    if std::env::var_os("KUBETURN_REWRITE_SNAPSHOTS").is_some() {
        fs::write(&path, &printed).unwrap();
    }
    let expected = fs::read_to_string(path).unwrap();
    assert!(printed == expected, "{}", kubeturn_core::diffs::unified(&expected, &printed));
}

#[test]
fn plan() {
    assert_prints("plan", &answering("planned"), &["plan", "plan -o markdown"]);
    assert_prints("plan-refused", &answering("refused"), &["plan", "plan -o markdown"]);
}

#[test]
fn status_and_logs() {
    assert_prints("status", &cluster(), &["status", "status --watch"]);
    assert_prints("logs", &cluster(), &["logs", "logs cp9"]);
}

#[test]
fn status_before_there_is_one() {
    let mut unseen = cluster();
    unseen[CONFIG]["metadata"]["generation"] = 9.into();
    assert_prints("status-unseen", &unseen, &["status --watch --timeout 1s", "rollback"]);
    let empty = json!({"/apis/kubeturn.dev/v1alpha1/clusterconfigs": {"metadata": {}, "items": []}});
    assert_prints("status-installed", &empty, &["status"]);
    assert_prints("status-not-installed", &json!({}), &["status"]);
}

#[test]
fn going_back() {
    assert_prints("history", &cluster(), &["history", "history 3f9a", "history 0"]);
    assert_prints("diff", &cluster(), &["diff", "diff 51c2 3f9a", "diff 3f9a 3f9a"]);
    assert_prints("rollback", &cluster(), &["rollback", "rollback b7e0"]);
}

#[test]
fn inspect() {
    assert_prints("inspect", &answering("inspected"), &["inspect"]);
}
