//! The file that an API server takes up without a restart, and the metrics which show that it has.
//!
//! It rereads `authorization-config` too, but records nothing if the new file means the same to it. A change to that
//! one could not always be proved, so it gets a restart.

use crate::yaml;

pub const FLAG: &str = "authentication-config";
const METRIC: &str = "apiserver_authentication_config_controller_automatic_reload_last_timestamp_seconds{";

/// Whether a server that runs with the `old` content would accept the `new`. It keeps the `anonymous` that it began with.
pub fn is_reloadable(old: &str, new: &str) -> bool {
    match (yaml::parse(old), yaml::parse(new)) {
        (Ok(old), Ok(new)) => old["anonymous"] == new["anonymous"],
        _ => false,
    }
}

/// When a server last reloaded the file, and when it last failed to, in seconds since 1970. Zero means never.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reloads {
    pub success: f64,
    pub failure: f64,
}

impl Reloads {
    pub fn read(metrics: &str) -> Self {
        let last = |status: &str| {
            let line = metrics.lines().find(|line| line.starts_with(METRIC) && line.contains(status));
            line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0.0)
        };
        Self { success: last("status=\"success\""), failure: last("status=\"failure\"") }
    }

    /// After a failure the server runs with other content than its file has, and may see no change in the next.
    pub fn is_in_step(self) -> bool {
        self.failure <= self.success
    }
}
