//! kubeturn as someone gets it: from a fresh clone, by the README, onto a cluster with a strict Pod Security default.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use kubeturn_e2e::{Cluster, assert_mentions, root, until};
use serde_json::json;

/// Enforces `restricted` everywhere but in `kube-system`.
fn enforce_pod_security(cluster: &Cluster) {
    let node = cluster.node("cp1");
    let pod_security = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "restricted"}, "exemptions": {"namespaces": ["kube-system"]}});
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": pod_security}]});
    node.write("/etc/kubernetes/pki/strict.yaml", &admission.to_string());
    node.add_flag_by_hand("kube-apiserver", "--admission-control-config-file=/etc/kubernetes/pki/strict.yaml");
    until("the strict default", || {
        let tried = cluster.try_kubectl(&["run", "plain", "--image=none", "--dry-run=server"], "");
        tried.is_err_and(|error| error.contains("violates PodSecurity"))
    });
    cluster.wait_healthy();
}

/// The README's commands, down to its part on trying and testing.
fn readme_steps() -> String {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let readme = readme.split("\n## Try").next().unwrap_or_default();
    let blocks = readme.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let commands = blocks.flat_map(|(language, block)| {
        block.lines().filter_map(move |line| if language == "sh" { Some(line) } else { line.strip_prefix("$ ") })
    });
    commands.collect::<Vec<_>>().join("\n")
}

/// Adds the edits of `cluster.yaml` that the README asks for before its second and third plan.
fn with_edits(steps: &str) -> String {
    const PLAN: &str = "kubeturn plan -f cluster.yaml";
    let [a, b, c, d] = steps.split(PLAN).collect::<Vec<_>>()[..] else { panic!("the README has not three plans") };
    let typo = r"sed -i '0,/^    extraArgs:$/s//&\n    - {name: event-tll, value: 2h}/' cluster.yaml";
    let correction = "sed -i s/event-tll/event-ttl/ cluster.yaml";
    format!("{a}{PLAN}{b}{typo}\n{PLAN} || test $? = 3{c}{correction}\n{PLAN}{d}")
}

pub fn the_readme_works_word_for_word_in_a_fresh_clone(cluster: &Cluster) {
    // The export then has a list of flags for the README's edit to go in.
    cluster.node("cp1").add_flag_by_hand("kube-apiserver", "--profiling=false");
    enforce_pod_security(cluster);
    cluster.lab(&["docker", "prepare"]);
    let (folder, root) = (tempfile::tempdir().unwrap(), root().canonicalize().unwrap());
    let (home, root) = (folder.path().display(), root.display());
    fs::create_dir(folder.path().join("bin")).unwrap();
    let docker = folder.path().join("bin/docker");
    fs::write(&docker, format!("#!/bin/sh\nexec {root}/tests/lab/lab docker \"$@\"\n")).unwrap();
    fs::set_permissions(&docker, fs::Permissions::from_mode(0o755)).unwrap();
    // The cluster's network has no uplink, and cargo needs none.
    let settings = format!(
        "export PATH={home}/bin:$PATH CARGO_INSTALL_ROOT={home} CARGO_NET_OFFLINE=true CARGO_TARGET_DIR={home}/target; cd {home}"
    );
    let sh = |script: &str| cluster.lab(&["run", "bash", "-euo", "pipefail", "-c", &format!("{settings}\n{script}")]);

    // Saves `cargo install` from compiling the dependencies again. The image is built from nothing.
    sh(&format!("cd {root}; cp -a --parents target/release target/*/release {home}"));
    let transcript = sh(&format!("git clone -q {root} clone; cd clone\n{}", with_edits(&readme_steps())));
    cluster.say(&transcript);
    assert_mentions(
        &transcript,
        &["would change nothing", "did you mean event-ttl", "+ apiServer.event-ttl", "2/2  Ready"],
    );
    assert!(cluster.node("cp1").runs("kube-apiserver", "--event-ttl=2h"));
    assert_mentions(&sh("ln -s kubeturn bin/kubectl-kubeturn; kubectl kubeturn history"), &["Applied"]);
}

pub fn the_packaged_chart_upgrades_its_crds_and_keeps_them(cluster: &Cluster) {
    let folder = tempfile::tempdir().unwrap();
    let sh = |script: &str| cluster.lab(&["run", "sh", "-ec", &format!("cd {}\n{script}", folder.path().display())]);
    let has_field = || cluster.try_apply(&json!({"rollout": {"paused": true}})).is_ok();
    let pids = cluster.pids();
    sh(&format!(
        "cp -r {}/charts/kubeturn older; helm package older
        sed -i 's/ paused:$/ halted:/' older/files/crds.yaml
        helm install kubeturn older -n elsewhere --create-namespace --set image.repository=lab.local/kubeturn,image.tag=e2e --wait",
        root().display()
    ));
    assert!(!has_field());
    sh("rm -r older; helm upgrade kubeturn kubeturn-*.tgz -n elsewhere --reset-then-reuse-values --wait");
    until("the new field", has_field);
    cluster.kubeturn("status --watch").says(0, &["Ready"]);
    cluster.kubeturn("plan").says(0, &["would change nothing"]);
    sh("helm uninstall kubeturn -n elsewhere --wait; kubectl get clusterconfig cluster");
    assert_eq!(cluster.pids(), pids);
    cluster.afterwards("delete namespace elsewhere");
}

pub fn cargo_installs_it_from_a_git_url(_: &Cluster) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", root().canonicalize().unwrap().display());
    let mut install = Command::new(env!("CARGO"));
    install.current_dir(&folder).args(["install", "--locked", "--debug", "--root", ".", "--git", &url, "kubeturn"]);
    assert!(install.status().unwrap().success());
    let mut validate = Command::new(folder.path().join("bin/kubeturn"));
    assert!(
        validate
            .args(["validate", "-f"])
            .arg(root().join("config/examples/event-ttl.yaml"))
            .status()
            .unwrap()
            .success()
    );
}
