//! The command line.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use kubeturn_core::rollout::Reason;
use kubeturn_core::yaml;
use serde_json::{Value, json};

use crate::commands::{certificates, check, history, inspect, kubeconfig, logs, plan, requests, status, validate};
use crate::kubeconfig::KubeconfigArgs;
use crate::node::NodeCommand;
use crate::output::{self, Exit, Format, Output};
use crate::pods::PodCommand;

const EXIT_CODES: &str =
    "Exit codes: 0 success, 1 error, 2 wrong usage, 3 refused, invalid or stalled, 4 work is pending.";

/// Changes the configuration of a running kubeadm cluster, one node at a time
#[derive(Parser)]
#[command(name = "kubeturn", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: KubeconfigArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Say what kind of cluster this is, and what kubeturn could do there; only reads, and needs no installation
    Check(check::Args),
    /// Check a ClusterConfig file against the schema and the guards, with no cluster
    Validate(validate::Args),
    /// Rehearse a ClusterConfig file on the nodes and show what it would do; changes nothing
    Plan(plan::Args),
    /// Show how far the cluster is, and what it waits for
    Status(status::Args),
    /// Show what the agent did on a node, and a failed component's last lines
    Logs(logs::Args),
    /// Look at nodes now, and show where they differ from the spec and from each other; changes nothing
    Inspect(inspect::Args),
    /// List every node's certificates, with issuer, expiry, who renews each and when
    Certificates(certificates::Args),
    /// Bring your kubeconfig up to a CA or an endpoint that is being replaced
    Kubeconfig(kubeconfig::Args),
    /// List what changed, who applied it and how it ended; or print the spec of one revision
    History(history::list::Args),
    /// Compare the specs of two revisions
    Diff(history::diff::Args),
    /// Return the spec to an earlier revision, under the present rollout settings
    Rollback(history::rollback::Args),
    #[command(flatten)]
    Request(requests::Request),
    /// Print a ClusterConfig that describes the cluster as it runs, or a kubeadm file
    Export(crate::commands::export::ExportArgs),
    /// Look at, restore, rescue, prepare or clear this host; needs root and no API server
    #[command(subcommand)]
    Node(NodeCommand),
    /// Print the CustomResourceDefinitions
    Crds(Output),
    /// Print the reasons of status, for the generator of their page and the alerts
    #[command(hide = true)]
    Reasons,
    /// Print a completion script
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    #[command(flatten)]
    Pod(PodCommand),
}

impl Cli {
    /// Exits on wrong usage.
    pub fn from_arguments() -> Self {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        let is_plugin = arguments.first().is_some_and(|program| Path::new(program).ends_with("kubectl-kubeturn"));
        let command = Self::command().bin_name(if is_plugin { "kubectl kubeturn" } else { "kubeturn" });
        Self::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
    }

    pub fn log_format(&self) -> Format {
        if let Command::Pod(command) = &self.command { command.log_format() } else { Format::Text }
    }

    pub async fn run(self) -> Result<Exit> {
        let cluster = &self.cluster;
        ensure!(
            !cluster.is_given() || !matches!(self.command, Command::Node(_) | Command::Pod(_)),
            "this command acts on the machine where it runs, and takes no kubeconfig flags"
        );
        match self.command {
            Command::Check(args) => return Box::pin(args.run(cluster)).await,
            Command::Validate(args) => return args.run(),
            Command::Plan(args) => return Box::pin(args.run(cluster)).await,
            Command::Status(args) => return Box::pin(args.run(cluster)).await,
            Command::Request(request) => return Box::pin(request.run(cluster)).await,
            Command::Kubeconfig(args) => return Box::pin(args.run(cluster)).await,
            Command::Inspect(args) => return Box::pin(args.run(cluster)).await,
            Command::Rollback(args) => return Box::pin(args.run(cluster)).await,
            Command::Logs(args) => Box::pin(args.run(cluster)).await?,
            Command::Certificates(args) => Box::pin(args.run(cluster)).await?,
            Command::Diff(args) => Box::pin(args.run(cluster)).await?,
            Command::History(args) => Box::pin(args.run(cluster)).await?,
            Command::Export(args) => Box::pin(args.run(cluster)).await?,
            Command::Node(command) => Box::pin(command.run()).await?,
            Command::Pod(command) => Box::pin(command.run()).await?,
            Command::Crds(output) => {
                let crds = kubeturn_api::crds();
                let documents: Result<String> =
                    crds.iter().map(|crd| Ok(format!("---\n{}", yaml::emit(crd)?))).collect();
                output.show(&json!({"apiVersion": "v1", "kind": "List", "items": crds}), &documents?)?;
            }
            Command::Reasons => {
                let describe = |(reason, meaning): (Reason, String)| json!({"name": reason, "attention": reason.attention(), "meaning": meaning});
                output::print(&Reason::all().map(describe).collect::<Value>().to_string())?;
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut without_hidden(&Self::command()), "kubeturn", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(Exit::Success)
    }
}

/// The generators would offer hidden commands too.
fn without_hidden(command: &clap::Command) -> clap::Command {
    let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(without_hidden);
    let about = command.get_about().cloned().unwrap_or_default();
    clap::Command::new(command.get_name().to_owned()).about(about).args(command.get_arguments()).subcommands(shown)
}
