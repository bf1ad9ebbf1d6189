//! Keeps secret files out of messages. A component that rejects a file often quotes it.

use serde::{Deserialize, Serialize};

/// Shorter words are in almost any text, and give nothing away.
const LEAST_WORD: usize = 4;
/// A part of a longer word counts too, since errors cut what they quote.
const LEAST_PART: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Redactor {
    secrets: Vec<String>,
}

fn is_separator(c: char) -> bool {
    !c.is_alphanumeric()
}

impl Redactor {
    pub fn add(&mut self, secret: &[u8]) {
        self.secrets.push(String::from_utf8_lossy(secret).into());
    }

    /// Replaces each word that is also in a secret.
    pub fn redact(&self, message: &str) -> String {
        let pieces = message.split_inclusive(is_separator).map(|piece| {
            let word = piece.trim_end_matches(is_separator);
            if self.gives_away(word) { piece.replacen(word, "***", 1) } else { piece.into() }
        });
        pieces.collect()
    }

    fn gives_away(&self, word: &str) -> bool {
        // An escape such as `\n` leaves its letter in front of the next word.
        let spellings = [word, word.strip_prefix(['n', 'r', 't']).unwrap_or(word)];
        let is_in = |secret: &String, word: &str| match word.len() {
            ..LEAST_WORD => false,
            LEAST_WORD..LEAST_PART => secret.split(is_separator).any(|known| known == word),
            _ => secret.contains(word),
        };
        self.secrets.iter().any(|secret| spellings.iter().any(|word| is_in(secret, word)))
    }
}
