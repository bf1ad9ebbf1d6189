//! A tour on a real cluster: one good change, then one broken change.

mod cluster;
mod progress;

use std::fs;

use anyhow::{Context, Result, bail, ensure};

use self::{
    cluster::{CONTROL_PLANES, Cluster},
    progress::{Outcome, follow},
};
use crate::{
    build::{BINARY, Profile, build},
    process::{LAB, Run, command},
};

const EXAMPLE: &str = "config/examples/event-ttl.yaml";
const FLAG: &str = "--event-ttl=2h";

pub fn demo(keep: bool) -> Result<()> {
    let example = fs::read_to_string(EXAMPLE).with_context(|| format!("cannot read {EXAMPLE}"))?;
    // First, so that a missing right or package shows before the long build.
    heading("Preparing the lab");
    command(LAB, &["prepare"]).run()?;
    heading("Building kubeturn");
    build(Profile::Release)?;
    heading("Booting three control-plane nodes and a worker");
    let cluster = Cluster::up(keep)?;

    let tour = install(&cluster)
        .and_then(|()| good_change(&cluster, &example))
        .and_then(|()| broken_change(&cluster, &example.replace("event-ttl", "event-tll")));
    if keep {
        heading("The cluster is still running");
        println!("Use it:    {} kubectl get clusterconfig", cluster.invocation());
        println!("Remove it: {} down", cluster.invocation());
        tour
    } else {
        heading("Taking the cluster down");
        tour.and(cluster.lab(&["down"]).run())
    }
}

fn install(cluster: &Cluster) -> Result<()> {
    heading("Installing kubeturn");
    cluster.lab(&["load", "lab.local/kubeturn:dev", BINARY]).run()?;
    cluster
        .lab(&["helm", "install", "kubeturn", "charts/kubeturn", "-n", "kubeturn-system", "--create-namespace"])
        .args(["--set", "image.repository=lab.local/kubeturn", "--set", "image.tag=dev", "--wait"])
        .run()
}

fn good_change(cluster: &Cluster, config: &str) -> Result<()> {
    heading(&format!("Applying {EXAMPLE}"));
    println!("{config}");
    cluster.apply(config)?;
    if let Outcome::Stalled(message) = follow(cluster)? {
        bail!("the rollout stalled: {message}");
    }
    println!();
    cluster.lab(&["kubectl", "get", "nodestates"]).run()?;

    heading("The running API servers");
    for node in CONTROL_PLANES {
        let server = cluster.api_server(node)?;
        ensure!(server.args.iter().any(|arg| arg == FLAG), "the API server on {node} runs without {FLAG}");
        println!("{node}: PID {}, {FLAG}", server.pid);
    }
    Ok(())
}

fn broken_change(cluster: &Cluster, config: &str) -> Result<()> {
    heading("Applying the same with the flag misspelt as event-tll");
    let before = CONTROL_PLANES.iter().map(|node| cluster.api_server(node)).collect::<Result<Vec<_>>>()?;
    cluster.apply(config)?;
    let Outcome::Stalled(message) = follow(cluster)? else {
        bail!("the misspelt flag was reported as Ready");
    };
    println!("\nStalled: {message}");

    heading("The cluster is unharmed");
    for (node, before) in CONTROL_PLANES.iter().zip(before) {
        let (old, new) = (before.pid, cluster.api_server(node)?.pid);
        ensure!(old == new, "the API server on {node} restarted: PID {old} became {new}");
        println!("{node}: the API server is still PID {new}");
    }
    cluster.lab(&["kubectl", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=30s"]).read()?;
    println!();
    cluster.lab(&["kubectl", "get", "nodes"]).run()
}

fn heading(text: &str) {
    println!("\n==> {text}");
}
