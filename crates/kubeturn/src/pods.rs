//! The commands that kubeturn's own pods run.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use kubeturn_controller::{AgentTemplate, Connection, Controller, Mailbox, Monitor, PreviewLine, Role};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Format;

#[derive(Subcommand)]
pub enum PodCommand {
    /// Run the controller, inside the cluster
    Controller {
        #[command(flatten)]
        controller: ControllerArgs,
        /// Serve /metrics, /healthz and /readyz on this port
        #[arg(long, value_name = "PORT")]
        metrics_port: Option<u16>,
        /// Give this pod's namespace the Pod Security level that agents need, unless it has one
        #[arg(long)]
        label_namespace: bool,
    },
    /// What the Job of `kubeturn plan` or `inspect` runs
    #[command(hide = true)]
    Preview(ControllerArgs),
    /// What the chart's hook runs before an uninstall
    #[command(hide = true)]
    Leave {
        #[command(flatten)]
        controller: ControllerArgs,
        #[arg(long)]
        deployment: String,
        #[arg(long)]
        job: String,
    },
    /// What a probe pod runs
    #[command(hide = true)]
    Probe {
        #[arg(long)]
        service: IpAddr,
        #[arg(long)]
        node: IpAddr,
        #[arg(long)]
        health_port: Option<u16>,
    },
    /// What a witness's pod runs
    #[command(hide = true)]
    Witness {
        #[arg(long)]
        node: String,
        /// Given to one that stands for an agent
        #[arg(long, value_delimiter = ',')]
        api_servers: Option<Vec<String>>,
    },
    /// What the pod runs that tries a stand-in's port
    #[command(hide = true)]
    Call { endpoint: SocketAddr },
    /// What an agent Job runs
    #[command(hide = true)]
    Relay {
        #[arg(long)]
        order: PathBuf,
        #[arg(long)]
        files: PathBuf,
        #[arg(long, value_delimiter = ',')]
        api_servers: Vec<String>,
    },
}

#[derive(Args)]
pub struct ControllerArgs {
    /// The image for agent Jobs, normally the controller's own
    #[arg(long, env = "KUBETURN_AGENT_IMAGE")]
    agent_image: String,
    /// When nodes pull that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    agent_pull_policy: String,
    /// A Secret for pulling it; may be repeated
    #[arg(long, value_name = "NAME")]
    agent_pull_secret: Vec<String>,
    /// The service account of agent Jobs
    #[arg(long, default_value = "kubeturn-agent")]
    agent_service_account: String,
    /// The node that this controller runs on, which is changed late
    #[arg(long, env = "KUBETURN_NODE_NAME")]
    node_name: Option<String>,
    /// That node's address, where the first API server is tried
    #[arg(long, env = "KUBETURN_NODE_ADDRESS")]
    node_address: Option<IpAddr>,
    /// That API server's port
    #[arg(long, default_value_t = 6443)]
    api_server_port: u16,
    /// How log lines are written
    #[arg(long, value_enum, default_value_t)]
    log_format: Format,
}

impl PodCommand {
    pub fn log_format(&self) -> Format {
        match self {
            Self::Controller { controller, .. } | Self::Preview(controller) | Self::Leave { controller, .. } => {
                controller.log_format
            }
            Self::Probe { .. } | Self::Witness { .. } | Self::Call { .. } | Self::Relay { .. } => Format::Text,
        }
    }

    pub async fn run(self) -> Result<()> {
        match self {
            Self::Controller { controller, metrics_port, label_namespace } => {
                let controller =
                    Controller { labels_namespace: label_namespace, ..controller.build(Role::Controlling)? };
                if let Some(port) = metrics_port {
                    controller.monitor.serve(port).await.with_context(|| format!("cannot listen on port {port}"))?;
                }
                until_stopped(controller.run()).await.map(drop)
            }
            Self::Preview(controller) => preview(&controller.build(Role::Previewing)?).await,
            Self::Leave { controller, deployment, job } => {
                Box::pin(controller.build(Role::Leaving)?.leave(&deployment, &job)).await;
                Ok(())
            }
            Self::Probe { service, node, health_port } => {
                kubeturn_agent::probe_service(service, health_port.map(|port| SocketAddr::new(node, port))).await
            }
            Self::Witness { node, api_servers } => {
                let is_agent = api_servers.is_some();
                let mut api_servers = api_servers.unwrap_or_default();
                api_servers.retain(|endpoint| !endpoint.is_empty());
                kubeturn_agent::run_witness(Connection::in_cluster(&api_servers)?.client(), &node, is_agent).await
            }
            Self::Call { endpoint } => kubeturn_agent::call(endpoint).await,
            Self::Relay { order, files, mut api_servers } => {
                api_servers.retain(|endpoint| !endpoint.is_empty());
                kubeturn_agent::relay(Connection::in_cluster(&api_servers)?.client(), &order, &files).await
            }
        }
    }
}

async fn preview(controller: &Controller) -> Result<()> {
    let mut mailbox = Mailbox::new(controller);
    let last = until_stopped(controller.preview(&mut mailbox)).await?;
    // First, since the command deletes this Job when it sees the last line.
    if let Err(error) = controller.clear_preview().await {
        tracing::warn!("{error}");
    }
    let last = match last {
        Some(last) => last.unwrap_or_else(|error| PreviewLine::Failed(error.to_string())),
        None => PreviewLine::Failed("its pod was stopped, or ran out of time".into()),
    };
    Ok(mailbox.post(&last).await?)
}

/// Process 1 of a container ignores a signal that it does not handle.
async fn until_stopped<T>(work: impl Future<Output = T>) -> Result<Option<T>> {
    let mut stop = signal(SignalKind::terminate())?;
    tokio::select! {
        done = Box::pin(work) => Ok(Some(done)),
        _ = stop.recv() => Ok(None),
    }
}

impl ControllerArgs {
    fn build(self, role: Role) -> Result<Controller> {
        let local = self.node_address.map(|address| SocketAddr::new(address, self.api_server_port).to_string());
        Ok(Controller {
            connection: Connection::in_cluster(local.as_slice())?,
            agent: AgentTemplate {
                image: self.agent_image,
                pull_policy: self.agent_pull_policy,
                pull_secrets: self.agent_pull_secret,
                service_account: self.agent_service_account,
            },
            own_node: self.node_name,
            role,
            labels_namespace: false,
            monitor: Monitor::default(),
        })
    }
}
