//! Reads records that outlive the program that wrote them.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::list_first;

const FIELDS_SHOWN: usize = 3;
const FIX: &str = "install the version that wrote it";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format {found} and this kubeturn reads format {known}; {FIX}")]
    UnknownFormat { found: u32, known: u32 },
    #[error("it has fields that this kubeturn does not know and would lose ({}); {FIX}", list_first(FIELDS_SHOWN, .0))]
    UnknownFields(Vec<String>),
    /// A new enum value, or a new field where the type is told by its fields.
    #[error("it has a value that this kubeturn cannot read ({0}); unless it was edited, {FIX}")]
    UnknownValue(serde_json::Error),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Error {
    pub fn is_from_another_version(&self) -> bool {
        !matches!(self, Self::Damaged(_))
    }
}

/// Refuses a record that it cannot keep whole, since the next write would drop the rest.
///
/// Each format so far only adds to the one before. So an earlier record opens as it is, under today's number.
pub fn decode<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    // First, since a record of another format may not parse at all.
    let found = serde_json::from_slice::<Header>(json)?.format;
    if !(1..=known).contains(&found) {
        return Err(Error::UnknownFormat { found, known });
    }
    let mut record: Value = serde_json::from_slice(json)?;
    if let Some(format) = record.get_mut("format") {
        *format = known.into();
    }
    let mut unknown = Vec::new();
    let record = serde_ignored::deserialize(record, |path| {
        // A `?` stands for an `Option`, which has no name in the JSON.
        unknown.push(path.to_string().replace(".?", ""));
    });
    let record = record.map_err(Error::UnknownValue)?;
    if unknown.is_empty() { Ok(record) } else { Err(Error::UnknownFields(unknown)) }
}
