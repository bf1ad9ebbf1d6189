//! The version of a release of Kubernetes or etcd.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// With or without the `v`. A vendor's suffix does not count.
    pub fn read(text: &str) -> Option<Self> {
        let numbers = text.strip_prefix('v').unwrap_or(text).split(['-', '+', '_']).next()?;
        let numbers: Vec<u32> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let &[major, minor, patch] = numbers.as_slice() else { return None };
        Some(Self { major, minor, patch })
    }

    /// The first that a program prints when it is asked for its version.
    pub fn printed(output: &str) -> Option<Self> {
        output.split_whitespace().find_map(Self::read)
    }

    /// From the image's tag.
    pub fn of_image(image: &str) -> Option<Self> {
        Self::read(image.split('@').next()?.rsplit_once(':')?.1)
    }

    /// The first release of its minor version.
    #[must_use]
    pub fn series(self) -> Self {
        Self { patch: 0, ..self }
    }

    /// Such as `1.34`.
    pub fn series_name(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::read(&text).ok_or_else(|| format!("'{text}' is not a version"))
    }
}
