//! Reading, exporting and taking back specs, with no cluster.
#![allow(clippy::unwrap_used)]

mod export;
mod history;
mod input;
mod limits;
mod times;
