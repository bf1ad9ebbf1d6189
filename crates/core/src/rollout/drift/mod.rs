//! What others do to the cluster: hand edits and `kubeadm upgrade`.
//!
//! kubeadm's ConfigMaps and the addons are compared on every pass. Nodes compare themselves when they are inspected.
//! A repair only marks its stage as due, and the ordinary rollout does the rest.

mod calls;
mod inspection;
mod record;
mod repair;
mod survey;
mod upgrade;

pub(super) use inspection::interval;
pub use record::Drift;
pub use survey::Departures;
