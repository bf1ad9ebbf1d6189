//! Names secret content so that nobody can test a guess at it.
//!
//! Workers can read the ledger and revision names, and on some versions every order. So each digest of a Secret's
//! content is mixed with random bytes that only the controller reads. A revision's name is a hash over those digests.

use std::fmt;

use kubeturn_api::Settings;
use sha2::{Digest, Sha256};

const PREFIX: &str = "salted-";

#[derive(Clone)]
pub struct Salt(pub [u8; 32]);

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Salt")
    }
}

/// A node cannot work such a digest out, so it compares the content itself.
pub fn is_salted(digest: &str) -> bool {
    digest.starts_with(PREFIX)
}

impl Salt {
    pub fn digest(&self, plain: &str) -> String {
        format!("{PREFIX}{:x}", Sha256::new_with_prefix(self.0).chain_update(plain).finalize())
    }

    /// Leaves no plain digest of secret content.
    pub(crate) fn cover(&self, settings: &mut Settings) {
        let by_component = settings.files.values_mut().chain(settings.secret_variables.values_mut());
        for content in by_component.flat_map(|by_name| by_name.values_mut()) {
            if content.secret && !is_salted(&content.digest) {
                content.digest = self.digest(&content.digest);
            }
        }
        for entry in &mut settings.overrides {
            self.cover(&mut entry.settings);
        }
    }
}
