//! Everyday control: approval, pauses, windows and `waitFor`, through the command line, with GitOps and monitoring.

use kubeturn_e2e::{Cluster, arg, assert_mentions, resource, with};
use serde_json::{Value, json};

use crate::workload;

fn rollout(fields: Value) -> Value {
    json!({"rollout": with(json!({"minReady": "5s", "controlPlane": {"drain": "Never"}}), fields)})
}

fn changed_nodes(cluster: &Cluster) -> usize {
    cluster.planes().iter().filter(|node| node.runs("kube-scheduler", "--v=2")).count()
}

fn apply_as_flux(cluster: &Cluster, verb: &str, spec: &Value) {
    let args = [verb, "--server-side", "--field-manager=kustomize-controller", "-f", "-"];
    cluster.try_kubectl(&args, &resource(spec).to_string()).unwrap_or_else(|error| panic!("{verb}: {error}"));
}

pub fn a_rollout_waits_for_whatever_the_user_asks(cluster: &Cluster) {
    cluster.install_with(&["--set", "logFormat=json"]);
    let waits = |reason: &str| cluster.wait_for(reason, |status| status.reason == reason);
    assert_mentions(&cluster.kubeturn("status").says(1, &[]).error, &["no ClusterConfig"]);

    let first = with(arg("scheduler", "v", "2"), rollout(json!({"approval": "Manual"})));
    apply_as_flux(cluster, "apply", &first);
    let plan = waits("AwaitingApproval").whole["plan"].take();
    let revision = plan["revision"].as_str().unwrap();
    assert_eq!(
        (&plan["groups"][0]["nodes"], &plan["groups"][0]["restarts"]),
        (&json!(["cp1", "cp2"]), &json!(["kube-scheduler"]))
    );
    cluster.kubeturn("status").says(4, &["AwaitingApproval", "+ scheduler.v: \"2\"", "cp2    Pending"]);
    cluster.kubeturn("plan").says(0, &[revision, "control plane: cp1, cp2", "No outage"]);
    cluster.kubeturn("approve 0123456789ab").says(3, &["Not approved", revision]);
    assert_eq!(changed_nodes(cluster), 0);

    cluster.kubeturn("approve").says(0, &[revision]);
    waits("Applying");
    cluster.kubeturn("pause").says(0, &["Paused"]);
    waits("Paused");
    assert_eq!((changed_nodes(cluster), cluster.cordoned().len()), (1, 0));
    cluster.kubeturn("status --watch --timeout 2s").says(4, &["1/2  Paused"]);
    cluster.kubeturn("resume").says(0, &[]);
    cluster.kubeturn("status --watch").says(0, &["Applying", "2/2  Ready"]);
    assert_eq!(changed_nodes(cluster), 2);

    // kubectl diff fails on any difference.
    apply_as_flux(cluster, "diff", &first);
    let stored = cluster.get("/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster");
    assert_eq!((&stored["spec"], &stored["metadata"]["generation"]), (&first, &json!(1)));
    let owners = stored["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["fieldsV1"].get("f:spec").is_some());
    assert_eq!(owners.map(|entry| &entry["manager"]).collect::<Vec<_>>(), ["kustomize-controller"]);

    let window = |from_now: &str| {
        let start = cluster.lab(&["run", "env", "TZ=<+0530>-5:30", "date", "-d", from_now, "+%H:%M"]);
        json!({"windows": [{"start": start.trim(), "duration": "2h", "timeZone": "Asia/Kolkata"}]})
    };
    apply_as_flux(cluster, "apply", &rollout(window("3 hours")));
    assert_mentions(&waits("OutsideWindow").message, &["Asia/Kolkata"]);
    let gate = json!({"waitFor": [{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": "workload"}]});
    apply_as_flux(cluster, "apply", &rollout(with(window("1 hour ago"), gate)));
    assert_mentions(&waits("WaitingFor").message, &["Deployment default/workload does not exist"]);
    assert_eq!(changed_nodes(cluster), 2);
    workload::deploy(cluster, 1, 0);
    cluster.wait_ready();
    assert_eq!(changed_nodes(cluster), 0);

    apply_as_flux(cluster, "apply", &arg("scheduler", "vv", "3"));
    cluster.kubeturn("status --watch").says(3, &["RehearsalFailed", "unknown flag"]);
    cluster.kubeturn("retry").says(0, &[]);
    let again = cluster.kubeturn("status --watch -o json");
    assert!(again.says(3, &["Rehearsing"]).out.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    let history = cluster.kubeturn("history -o json").json();
    let outcomes: Vec<_> = history.as_array().unwrap().iter().map(|entry| &entry["outcome"]).collect();
    assert_eq!(outcomes, ["RehearsalFailed", "RehearsalFailed", "Applied", "Applied"]);
    // The present spec has no `rollout`, so the first one's does not come back.
    let back = cluster.kubeturn(&format!("history {revision:.6} -o json")).json();
    assert_eq!(back, resource(&arg("scheduler", "v", "2")));

    monitoring_shows_all_that(cluster);
}

fn monitoring_shows_all_that(cluster: &Cluster) {
    let metrics = cluster.kubectl(&[
        "get",
        "--raw",
        "/api/v1/namespaces/kubeturn-system/services/kubeturn-metrics:metrics/proxy/metrics",
    ]);
    assert_mentions(
        &metrics,
        &[
            "kubeturn_state{state=\"Stalled\",reason=\"RehearsalFailed\"} 1\n",
            "kubeturn_rollouts_total{outcome=\"Applied\"} 2\n",
            "kubeturn_rollouts_total{outcome=\"RehearsalFailed\"} 2\n",
            "kubeturn_step_duration_seconds_count{step=\"Applying\"} 4\n",
            "kubeturn_nodes{phase=\"Refused\"} 1\n",
            "kubeturn_certificate_expiry_timestamp_seconds{node=\"cp2\",name=\"apiserver\"} ",
        ],
    );
    let written =
        [include_str!("../../../charts/kubeturn/files/alerts.yaml"), include_str!("../../../docs/monitoring.md")];
    let words = written.into_iter().flat_map(|text| text.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    assert_mentions(&metrics, &words.filter(|word| word.starts_with("kubeturn_")).collect::<Vec<_>>());

    let log = cluster.kubectl(&["-n", "kubeturn-system", "logs", "deployment/kubeturn"]);
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().any(|line| line["reason"] == "Paused" && line["level"] == "INFO" && line["message"].is_string())
    );
}
