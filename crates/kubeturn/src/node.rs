//! `kubeturn node`: what runs on a host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;
use kubeturn_agent::commands::{etcd, joining, removal, rescue, restore, status};

use crate::output;

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Show the node's revision, its last order and any change that is open
    Status,
    /// Undo the open change now and wait until the node is healthy
    Restore {
        /// Take back the last committed change instead; needs no API
        #[arg(long)]
        last: bool,
    },
    /// Renew this node's certificates after they have expired, and print the command for the other nodes
    Rescue {
        /// What the first control-plane node has printed; a worker needs it
        #[arg(long)]
        ticket: Option<String>,
        /// Only show what would be done
        #[arg(long)]
        dry_run: bool,
        /// Go ahead although a certificate, a server or the ticket disagrees with this host's clock
        #[arg(long)]
        trust_clock: bool,
    },
    /// Show etcd's members, sizes and alarms; needs no API
    Etcd {
        /// Make room in a full etcd: compact, defragment each member and lift the alarm
        #[arg(long)]
        clear_nospace: bool,
        /// Defragment although this version of etcd can corrupt a member that is catching up
        #[arg(long, requires = "clear_nospace")]
        accept_defrag_risk: bool,
    },
    /// Print this control-plane node's files and encryption keys for `node prepare`; keep the output secret
    Bundle,
    /// Give this host the files that it needs before `kubeadm join --control-plane`
    Prepare {
        /// The output of `kubeturn node bundle` on a node of the cluster; - is standard input
        #[arg(long, value_name = "FILE")]
        from: PathBuf,
    },
    /// Remove kubeturn's units, journal, etcd snapshots, retired keys and program from this host, after uninstalling it
    Remove {
        /// Go ahead although settings are in effect; they stay, as hand edits
        #[arg(long)]
        keep_configuration: bool,
    },
    // Units on a host run the rest by name, and may be from another release than the program.
    #[command(hide = true)]
    Run,
    #[command(hide = true)]
    Boot,
    #[command(hide = true)]
    Unpark,
    #[command(hide = true, name = "errand")]
    ReadOnly {
        #[arg(long)]
        preview: bool,
    },
    #[command(hide = true)]
    Receive,
    #[command(hide = true, name = "stage")]
    RehearseControlPlane,
    #[command(hide = true, name = "daemon-stage")]
    RehearseDaemon,
    #[command(hide = true)]
    Enter {
        root: PathBuf,
        user: u32,
        group: u32,
        #[arg(last = true)]
        command: Vec<String>,
    },
}

impl NodeCommand {
    pub async fn run(self) -> Result<()> {
        // A terminal that has gone must not cut a rescue short.
        let say = |line: &str| drop(output::print(&format!("{line}\n")));
        match self {
            Self::Status => print!("{}", status::status()?),
            Self::Restore { last: false } => print!("{}", restore::restore().await?),
            Self::Restore { last: true } => print!("{}", restore::take_back().await?),
            Self::Rescue { ticket, dry_run, trust_clock } => {
                rescue::rescue(&rescue::Options { ticket, dry_run, trust_clock }, &say).await?;
            }
            Self::Etcd { clear_nospace: false, .. } => print!("{}", etcd::show().await?),
            Self::Etcd { accept_defrag_risk, .. } => etcd::clear_nospace(accept_defrag_risk, &say).await?,
            Self::Bundle => println!("{}", joining::bundle()?),
            Self::Prepare { from } => {
                let bundle = if from == Path::new("-") {
                    std::io::read_to_string(std::io::stdin())
                } else {
                    std::fs::read_to_string(&from)
                };
                let bundle = bundle.with_context(|| format!("cannot read {}", from.display()))?;
                for path in joining::prepare(bundle.as_bytes())? {
                    println!("wrote {}", path.display());
                }
                println!("This host is ready for kubeadm join.");
            }
            Self::Remove { keep_configuration } => {
                for path in removal::remove(keep_configuration).await? {
                    println!("removed {}", path.display());
                }
            }
            Self::Run => kubeturn_agent::run_change().await?,
            Self::Boot => kubeturn_agent::restore_at_boot().await?,
            Self::Unpark => kubeturn_agent::unpark().await?,
            Self::ReadOnly { preview } => kubeturn_agent::run_read_only(preview).await?,
            Self::Receive => kubeturn_agent::receive().await?,
            Self::RehearseControlPlane => kubeturn_agent::rehearse_control_plane().await?,
            Self::RehearseDaemon => kubeturn_agent::rehearse_daemon().await?,
            Self::Enter { root, user, group, command } => match kubeturn_agent::enter(&root, user, group, &command)? {},
        }
        Ok(())
    }
}
