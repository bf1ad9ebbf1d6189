//! Reads records that outlive the program that wrote them.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format {found} and this kubeturn reads format {known}; install the version that wrote it")]
    UnknownFormat { found: u32, known: u32 },
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

/// Looks at `format` first, so that a newer record is refused instead of half understood.
pub fn decode<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_slice::<Header>(json)?.format {
        found if found == known => Ok(serde_json::from_slice(json)?),
        found => Err(Error::UnknownFormat { found, known }),
    }
}
