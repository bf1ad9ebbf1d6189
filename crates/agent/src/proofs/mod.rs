//! Tries the cluster's [jobs](kubeturn_core::proofs), before a change and after it.
//!
//! [`rehearsed`] gives work to a throw-away control plane. [`live`] does so on the real node, with the help of short-lived
//! pods that run [`witness`]. A change of kube-proxy is proven by pods that run [`service_probe`].

mod baseline;
pub mod live;
pub mod objects;
pub mod rehearsed;
pub mod service_probe;
mod session;
mod viewer;
pub mod witness;
