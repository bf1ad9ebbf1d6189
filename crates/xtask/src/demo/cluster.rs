//! The demo's lab cluster.

use std::{
    env,
    process::{self, Command},
};

use anyhow::{Context, Result};

use crate::process::{LAB, Run, command};

pub const CONTROL_PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];

pub struct Cluster {
    name: String,
}

pub struct ApiServer {
    pub pid: String,
    pub args: Vec<String>,
}

impl Cluster {
    /// Unless it is kept, the cluster ends with this process, however that ends.
    pub fn up(keep: bool) -> Result<Self> {
        let cluster = Self { name: env::var("LAB_NAME").unwrap_or_else(|_| "demo".into()) };
        let owner = if keep { String::new() } else { process::id().to_string() };
        cluster.lab(&["up", &CONTROL_PLANES.len().to_string(), "1"]).env("LAB_OWNER", owner).run()?;
        Ok(cluster)
    }

    pub fn lab(&self, args: &[&str]) -> Command {
        let mut lab = command(LAB, args);
        lab.env("LAB_NAME", &self.name);
        lab
    }

    /// What a user types to reach this cluster.
    pub fn invocation(&self) -> String {
        format!("LAB_NAME={} {LAB}", self.name)
    }

    pub fn apply(&self, yaml: &str) -> Result<()> {
        self.lab(&["kubectl", "apply", "-f", "-"]).feed(yaml)
    }

    pub fn api_server(&self, node: &str) -> Result<ApiServer> {
        // The oldest, since a rehearsal may be running a throw-away one beside it.
        let line = self
            .lab(&["exec", node, "pgrep", "--oldest", "--list-full", "--exact", "kube-apiserver"])
            .read()
            .with_context(|| format!("no API server runs on {node}"))?;
        let mut words = line.split_whitespace().map(str::to_owned);
        Ok(ApiServer { pid: words.next().context("pgrep printed nothing")?, args: words.collect() })
    }
}
