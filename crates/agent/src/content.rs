//! A file's bytes in JSON: as text where they are text, so that a person can read a journal.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct Content(pub Vec<u8>);

#[derive(Serialize, Deserialize, JsonSchema)]
// `stored::decode` cannot see what an untagged enum skips.
#[serde(untagged, deny_unknown_fields)]
enum Spelling {
    Text(String),
    Binary { base64: String },
}

impl From<Content> for Spelling {
    fn from(content: Content) -> Self {
        String::from_utf8(content.0)
            .map_or_else(|error| Self::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) }, Self::Text)
    }
}

impl TryFrom<Spelling> for Content {
    type Error = base64::DecodeError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        match spelling {
            Spelling::Text(text) => Ok(text.into()),
            Spelling::Binary { base64 } => BASE64_STANDARD.decode(base64).map(Self),
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// It may be a secret or a key.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_other_bytes_both_survive() {
        for (bytes, json) in [(&b"a\n"[..], r#""a\n""#), (&[0xff, 0], r#"{"base64":"/wA="}"#)] {
            assert_eq!(serde_json::to_string(&Content(bytes.into())).unwrap(), json);
            assert_eq!(serde_json::from_str::<Content>(json).unwrap().0, bytes);
        }
    }
}
