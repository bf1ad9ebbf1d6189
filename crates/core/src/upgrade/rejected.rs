//! The flags and feature gates that a new version rejects.
//!
//! A program names only the first that it meets. So that one is taken out, and the program is asked again.

use kubeturn_api::{Component, flag_name};

use crate::{diagnosis, is_flag, list};

/// Bounds how often one program is asked.
pub const MOST_ROUNDS: usize = 30;
const GATES: &str = "feature-gates";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejected {
    Flag(String),
    Gate(String),
}

impl Rejected {
    /// The first that an error names.
    pub fn named_in(error: &str) -> Option<Self> {
        if let Some(flag) = diagnosis::unknown_flag(error) {
            return Some(Self::Flag(flag_name(flag)));
        }
        let signs = ["unrecognized feature gate: ", "cannot set feature gate "];
        let (_, rest) = signs.iter().find_map(|sign| error.split_once(sign))?;
        Some(Self::Gate(rest.chars().take_while(char::is_ascii_alphanumeric).collect()))
    }

    /// The command line without it.
    pub fn take_from(&self, words: &[String]) -> Vec<String> {
        let (mut kept, mut flag) = (Vec::new(), String::new());
        for word in words {
            if is_flag(word) {
                flag = flag_name(word.split('=').next().unwrap_or_default());
            }
            match self {
                Self::Flag(name) if flag == *name => {}
                Self::Gate(name) if flag == GATES => kept.push(without_gate(word, name)),
                _ => kept.push(word.clone()),
            }
        }
        kept
    }

    /// In the spec's terms.
    pub fn describe(&self, component: Component) -> String {
        match self {
            Self::Flag(name) => format!("the flag {}.{name}", component.section()),
            Self::Gate(name) => format!("the feature gate {name} of {}", component.section()),
        }
    }
}

/// `word` is the flag with its value, or either one alone.
fn without_gate(word: &str, gate: &str) -> String {
    let start = if is_flag(word) { word.find('=').map_or(word.len(), |sign| sign + 1) } else { 0 };
    let is_other = |entry: &&str| entry.split(['=', ':']).all(|part| part.trim() != gate);
    format!("{}{}", &word[..start], word[start..].split(',').filter(is_other).collect::<Vec<_>>().join(","))
}

pub fn message(described: &[String]) -> String {
    format!(
        "the new version rejects {}. Remove that first; removeArgs takes out a flag that the spec did not set.",
        list(described)
    )
}
