//! A seeded model of a cluster, for testing the controller's real decisions against faults.
//!
//! A [`Simulation`] advances in ticks. In each, the machines, the addons' pods and the Jobs take a step, then every
//! controller that is awake makes reconciles until it has nothing to do. The promises are checked after every write and
//! every tick, and a [`Violation`] carries the seed and the trace that led to it.

mod action;
mod addons;
mod api;
mod authority;
mod chaos;
mod cluster;
mod controller;
mod faults;
mod host;
mod keys;
mod kubelets;
mod promises;
mod relay;
mod rotation;
mod simulation;
pub mod specs;
mod trace;
mod versions;
mod worker;

pub use action::{Action, WorkerAction};
pub use addons::AddonObjects;
pub use api::Api;
pub use chaos::chaos;
pub use cluster::Cluster;
pub use faults::{Fate, Faults, Misread};
pub use host::{Flaw, Host};
pub use keys::{Keys, Secrets};
pub use rotation::{Material, SUBJECTS};
pub use simulation::Simulation;
pub use trace::{Event, Violation};
pub use versions::Versions;
pub use worker::{Worker, WorkerFlaw};
