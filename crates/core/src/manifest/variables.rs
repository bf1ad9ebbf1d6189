//! The container's variables, and the kubelet's expansion of `$(NAME)`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Manifest;
use crate::{items, text};

/// In bytes, for all that references add to one container. Linux passes no longer variable or argument.
///
/// A variable may name the one before it twice, so a few dozen would fill any memory: the kubelet's as well as ours.
pub const EXPANSION_LIMIT: usize = 128 << 10;

struct Expansion {
    known: BTreeMap<String, String>,
    /// The bytes that references have asked for. Past the limit, they stay as they are written.
    added: usize,
}

impl Expansion {
    fn of(container: &Value) -> Self {
        let mut expansion = Self { known: BTreeMap::new(), added: 0 };
        for env in items(&container["env"]) {
            let name = text(&env["name"]);
            let value =
                if env["valueFrom"].is_null() { expansion.expand(text(&env["value"])) } else { format!("$({name})") };
            expansion.known.insert(name.to_owned(), value);
        }
        expansion
    }

    /// `$(NAME)` if the name is known, and `$$` for one dollar sign.
    fn expand(&mut self, word: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), word);
        // Spares a search for the end of each reference that has none.
        let after_last_bracket = word.rsplit(')').next().map_or(0, str::len);
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let opened = after.strip_prefix('(').filter(|inner| inner.len() > after_last_bracket);
            let Some((name, after)) = opened.and_then(|inner| inner.split_once(')')) else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            let value = self.known.get(name);
            self.added += value.map_or(0, String::len);
            match value.filter(|_| self.added <= EXPANSION_LIMIT) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = after;
        }
        expanded + rest
    }
}

impl Manifest {
    /// The container's variables. One that comes from the pod is left as its own `$(NAME)`.
    pub fn environment(&self) -> BTreeMap<String, String> {
        Expansion::of(self.container()).known
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let is_set = items(&self.container()["env"]).iter().any(|env| env["name"] == name);
        is_set.then(|| self.environment().remove(name)).flatten()
    }

    /// A word of the command line as the process gets it.
    pub fn expand(&self, word: &str) -> String {
        self.expander()(word)
    }

    /// The same for several words. It works out the variables once, and only if a word needs them.
    pub(super) fn expander(&self) -> impl FnMut(&str) -> String {
        let mut expansion = None;
        move |word| {
            if !word.contains('$') {
                return word.into();
            }
            expansion.get_or_insert_with(|| Expansion::of(self.container())).expand(word)
        }
    }

    /// Whether references would add more than [`EXPANSION_LIMIT`] to any container of the pod.
    pub fn expands_too_far(&self) -> bool {
        let spec = &self.pod["spec"];
        items(&spec["containers"]).iter().chain(items(&spec["initContainers"])).any(|container| {
            let mut expansion = Expansion::of(container);
            let words = items(&container["command"]).iter().chain(items(&container["args"]));
            let paths = items(&container["volumeMounts"]).iter().map(|mount| &mount["subPathExpr"]);
            for word in words.chain(paths) {
                expansion.expand(text(word));
            }
            expansion.added > EXPANSION_LIMIT
        })
    }
}
