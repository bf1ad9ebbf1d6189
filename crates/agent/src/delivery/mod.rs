//! Gets an order from the Job to the host, and reports back.
//!
//! The [`relay`] talks only to the API. It starts a second process, the [`receiver`], which enters the host's root and
//! talks only to the host. The order goes down its standard input and reports come up as lines of JSON.

pub mod receiver;
pub mod relay;
