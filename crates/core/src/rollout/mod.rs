//! The controller's engine: it looks at one [`Snapshot`] of the cluster and decides what to do next.
//!
//! Start at `reconcile/mod.rs`, which lists the priorities in order. Each folder uses only those below it:
//!
//! | Folder | What it holds |
//! |---|---|
//! | `reconcile` | the priorities, and what connects the parts below |
//! | `duties` | what goes on between rollouts: certificates, drift and cleanup |
//! | `campaigns` | operations that take several passes over the nodes |
//! | `stages` | the parts of a rollout: control plane, workers and addons |
//! | `shared` | how any of them takes a node, keeps a Job running or writes kubeadm's ConfigMaps |
//! | `ledger` | the controller's whole memory |
//!
//! | Word | Meaning |
//! |---|---|
//! | revision | the spec's settings for nodes and addons, frozen and named by a hash |
//! | order, report | what a node is told to do, by way of a Job, and its answer |
//! | attempt | the number of an order or a write. It only rises, and is never below the clock's seconds |
//! | rehearse | try a change with the real programs, and write nothing |
//! | claim | the ledger's note that a node may be disturbed. The node is then in hand |
//! | commit | make a revision a stage's applied one, once its nodes have it |
//! | publish | write it to kubeadm's ConfigMaps, for later joins and upgrades |
//! | due | to get its revision again, although that has not changed |
//!
//! The ledger is written with a resourceVersion check, and always before the act that it announces. So a controller
//! can crash between any two writes, and two can run at once: the loser's write fails, and every other effect carries
//! an attempt number that shuts out a late one.

pub mod campaigns;
mod cluster;
mod context;
mod decision;
mod duties;
mod ledger;
mod plan;
mod policy;
mod reason;
mod reconcile;
mod remarks;
mod retry;
mod shared;
mod snapshot;
mod stages;

pub use cluster::{CertificateObjects, Config, Job, JobState, KubeadmConfig, Node, Workers, topology};
pub use context::{Context, owner};
pub use decision::{ConfigMap, Decision, Effect, Flow, GO_ON, Progress, State};
pub use duties::cleanup::everything_left;
pub use duties::drift::DriftReport;
pub use duties::extension::is_extending_cluster_ca;
pub use duties::rest::{LONGEST_REST, SHORT_REST, rest};
pub use duties::witnesses::{WantedWitness, wanted_witnesses};
pub use ledger::{AddonChange, AddonRecord, Claim, ClaimStep, Hold, Inventory, LEDGER_FORMAT, Ledger, WorkerStep};
pub use plan::{drained_nodes, plan};
pub use reason::{Attention, Reason};
pub use reconcile::{check_pace, decide, decide_with, inspection_order, preview, preview_ledger, previewed};
pub use remarks::remarks;
pub use shared::availability::unavailability;
pub use shared::gate::etcd_objection;
pub use shared::jobs::{job_name, needs_dry_run};
pub use shared::windows::Schedule;
pub use snapshot::{Read, Snapshot};
pub use stages::control_plane::is_up_to_date;
pub use stages::workers::{WorkerStates, configuration};
