//! YAML as Kubernetes reads it, and edits that leave the other lines of a file alone.

use std::net::Ipv4Addr;

use serde::{Serialize, Serializer};
use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Keys and values, with aliases filled in.
pub const NODE_LIMIT: usize = 100_000;
/// In bytes, with aliases filled in.
const TEXT_LIMIT: usize = 6 << 20;
const DEPTH_LIMIT: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not valid YAML: {0}")]
    Read(Box<serde_saphyr::Error>),
    #[error("{}", too_large(DEPTH_LIMIT))]
    TooLarge,
    #[error("cannot be written as YAML: {0}")]
    Write(#[from] serde_saphyr::SerializeError),
}

impl From<serde_saphyr::Error> for Error {
    fn from(error: serde_saphyr::Error) -> Self {
        if is_over_budget(&error) { Self::TooLarge } else { Self::Read(Box::new(error)) }
    }
}

/// The reader has several errors for that, and tells its scanner's apart only by their words.
pub fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasError, AliasExpansionLimitExceeded, AliasReplayLimitExceeded, Budget};
    match error {
        Budget { .. } | AliasReplayLimitExceeded { .. } | AliasExpansionLimitExceeded { .. } => true,
        AliasError { error, .. } => is_over_budget(error),
        other => other.to_string().contains("recursion limit exceeded"),
    }
}

pub fn too_large(levels: usize) -> String {
    format!(
        "too large or too deeply nested: it may have at most {levels} levels, {NODE_LIMIT} keys and values and {} MiB \
         of text, with aliases filled in",
        TEXT_LIMIT >> 20
    )
}

pub fn parse(text: &str) -> Result<Value, Error> {
    serde_saphyr::from_str_with_options(text, options()).map_err(Error::from)
}

/// Every document of a stream.
pub fn parse_all(text: &str) -> Result<Vec<Value>, Error> {
    serde_saphyr::from_multiple_with_options(text, options()).map_err(Error::from)
}

pub fn options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    // Kubernetes reads YAML 1.1, where `0644` is octal.
    options.legacy_octal_numbers = true;
    // A snippet would copy the file's content into status.
    options.with_snippet = false;
    if let Some(budget) = &mut options.budget {
        (budget.max_depth, budget.max_nodes, budget.max_total_scalar_bytes) = (DEPTH_LIMIT, NODE_LIMIT, TEXT_LIMIT);
        // Each anchor keeps a copy of all that is inside it.
        (budget.max_recorded_anchor_events, budget.max_recorded_anchor_bytes) = (2 * NODE_LIMIT, 2 * TEXT_LIMIT);
    }
    options
}

/// With its keys sorted, as kubeadm writes them.
pub fn emit(value: &Value) -> Result<String, Error> {
    emit_as(value, value)
}

/// With the keys that say what a thing is before the rest.
pub fn emit_for_people(value: &Value) -> Result<String, Error> {
    emit_as(value, &NamesFirst(value))
}

struct NamesFirst<'a>(&'a Value);

impl Serialize for NamesFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const FIRST: [&str; 8] = ["apiVersion", "kind", "metadata", "name", "nodeSelector", "guard", "zone", "ip"];
        match self.0 {
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(key, value)| (key, Self(value))).collect();
                fields.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
                serializer.collect_map(fields)
            }
            Value::Array(list) => serializer.collect_seq(list.iter().map(Self)),
            other => other.serialize(serializer),
        }
    }
}

fn emit_as(value: &Value, ordered: &impl Serialize) -> Result<String, Error> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // One line a value, as kubeadm writes it.
    options.folded_wrap_chars = usize::MAX;
    let text = serde_saphyr::to_string_with_options(ordered, options)?;
    let plain: String = text.split_inclusive('\n').map(unquote_address).collect();
    // Inside a block of text, the quotes are content.
    Ok(if plain == text || parse(&plain).is_ok_and(|read| read == *value) { plain } else { text })
}

/// The serializer quotes an IPv4 address and kubeadm does not, which would show in a line that is given back.
fn unquote_address(line: &str) -> String {
    match line.strip_suffix("\"\n").and_then(|line| line.rsplit_once('"')) {
        Some((start, value)) if value.parse::<Ipv4Addr>().is_ok() => format!("{start}{value}\n"),
        _ => line.into(),
    }
}

/// Returns `text` changed to mean `wanted`, with its comments and untouched lines kept.
/// A file whose layout is too far from kubeadm's is written afresh.
pub fn rewrite(text: &str, wanted: &Value) -> Result<String, Error> {
    let (from, to) = (emit(&parse(text)?)?, emit(wanted)?);
    let spliced = splice(text, &from, &to).filter(|spliced| parse(spliced).is_ok_and(|value| value == *wanted));
    Ok(spliced.unwrap_or(to))
}

/// Carries the line changes between `from` and `to` over to `text`, which is `from` in another spelling.
fn splice(text: &str, from: &str, to: &str) -> Option<String> {
    let [lines, from, to] = [text, from, to].map(|text| text.lines().collect::<Vec<_>>());
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut position = vec![None; from.len()];
    for op in capture_diff_slices(Algorithm::Myers, &bare(&from), &bare(&lines)) {
        if op.tag() == DiffTag::Equal {
            op.old_range().zip(op.new_range()).for_each(|(old, new)| position[old] = Some(new));
        }
    }
    // Slot n + 1 holds line n and whatever is inserted after it.
    let mut slots: Vec<Vec<&str>> = [vec![]].into_iter().chain(lines.iter().map(|line| vec![*line])).collect();
    for op in capture_diff_slices(Algorithm::Myers, &from, &to).iter().filter(|op| op.tag() != DiffTag::Equal) {
        let old = op.old_range();
        for line in old.clone() {
            slots[position[line]? + 1].remove(0);
        }
        let anchor = if old.is_empty() { old.start.checked_sub(1) } else { Some(old.start) };
        let slot = match anchor {
            Some(line) => position[line]? + 1,
            None => 0,
        };
        slots[slot].extend(&to[op.new_range()]);
    }
    Some(slots.concat().join(newline) + if text.ends_with('\n') { newline } else { "" })
}

/// Lines without the quoting and comments that differ between writers.
fn bare(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|line| line.split(" #").next().unwrap_or(line).trim_end().replace(['"', '\''], "")).collect()
}
