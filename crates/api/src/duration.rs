//! A length of time, as a spec spells it.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time such as `90s`, `5m` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Duration(
    #[schemars(length(min = 2), regex(pattern = r"^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$"))] pub String,
);

impl Duration {
    /// `None` if the text is not a length of time, which the schema rules out for stored objects.
    pub fn parse(&self) -> Option<SignedDuration> {
        self.0.parse().ok()
    }
}
