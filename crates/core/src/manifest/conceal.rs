//! Keeps a manifest's secrets out of what is said about it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Manifest;
use crate::credential::{self, HIDDEN};
use crate::text;

impl Manifest {
    /// Without the values of these variables, and of any variable or flag that looks like a credential.
    #[must_use]
    pub fn concealed(&self, secret_variables: &BTreeSet<String>) -> Self {
        let mut shown = self.clone();
        let variables = shown.container_mut().and_then(|container| container.get_mut("env")?.as_array_mut());
        for env in variables.into_iter().flatten().filter(|env| env["value"].is_string()) {
            if secret_variables.contains(text(&env["name"])) || credential::is_in_value("", env) {
                env["value"] = Value::from(HIDDEN);
            }
        }
        for name in self.flag_names() {
            if shown.values(&name).iter().any(|value| credential::is_in(&name, value)) {
                shown.set_flag(&name, &[format!("--{name}={HIDDEN}")]);
            }
        }
        shown
    }

    /// What the process gets for these variables.
    pub fn values_of(&self, variables: &BTreeSet<String>) -> Vec<String> {
        self.environment().into_iter().filter(|(name, _)| variables.contains(name)).map(|(_, value)| value).collect()
    }
}
