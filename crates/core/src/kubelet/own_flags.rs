//! Takes flags out of a node's own files, and puts them back.
//!
//! kubeadm's unit gives those files the last word, so the spec can change or remove such a flag in no other way. Each
//! edit is checked by reading the unit again: it must have lost that flag and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kubeturn_api::{KubeletSpec, flag_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flags::Flag;
use super::layers::CUMULATIVE;
use super::unit::{DROP_IN, Unit};
use crate::is_flag;

/// Files elsewhere belong to a package.
const EDITABLE: [&str; 2] = ["/etc/", "/var/lib/kubelet/"];
const QUOTES: [char; 2] = ['"', '\''];

/// What kubeturn has taken out of one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Taken {
    /// The file's text before that.
    pub found: String,
    pub flags: BTreeSet<String>,
}

pub struct Edit {
    pub unit: Unit,
    /// By file.
    pub taken: BTreeMap<String, Taken>,
    /// About a flag that had to go and is still there. It starts with the field.
    pub refusal: Option<String>,
}

/// Takes out the node's own flags that the spec removes or would lose to. `added` are kubeturn's words.
pub fn take(unit: &Unit, spec: &KubeletSpec, added: &[String]) -> Edit {
    let mut edit = Edit { unit: unit.clone(), taken: BTreeMap::new(), refusal: None };
    let all = unit.flags(added);
    for flag in all.iter().filter(|flag| flag.origin != DROP_IN && is_in_the_way(&flag.name, spec, &all)) {
        let Flag { name, origin, .. } = flag;
        let Some(edited) = without(&edit.unit, origin, name) else {
            edit.refusal = Some(format!(
                "kubelet.{name} is also set in {origin}, and kubeturn cannot take it out of there. Remove it by hand, \
                 or leave it out of the spec"
            ));
            continue;
        };
        edit.unit = edited;
        let none_yet = Taken { found: unit.text(origin).unwrap_or_default().into(), flags: BTreeSet::new() };
        edit.taken.entry(origin.clone()).or_insert(none_yet).flags.insert(name.clone());
    }
    edit
}

fn is_in_the_way(name: &str, spec: &KubeletSpec, all: &[Flag]) -> bool {
    if spec.remove_args.iter().any(|removed| removed == name) {
        return true;
    }
    let wanted = spec.extra_args.iter().rfind(|arg| arg.name == name);
    let last = all.iter().rfind(|flag| flag.name == name);
    // The node's own labels and gates add to the spec's.
    !CUMULATIVE.contains(&name) && wanted.zip(last).is_some_and(|(wanted, last)| wanted.value != last.value)
}

/// The unit as it would be had kubeturn taken nothing. Whatever someone has edited in those files since stays.
pub fn give_back(unit: &Unit, taken: &BTreeMap<String, Taken>) -> Unit {
    let mut unit = unit.clone();
    for (path, Taken { found, flags }) in taken {
        let original = unit.with_text(path, found);
        let as_left = flags.iter().try_fold(original.clone(), |unit, name| without(&unit, path, name));
        if as_left.is_some_and(|as_left| as_left.text(path) == unit.text(path)) {
            unit = original;
            continue;
        }
        for name in flags {
            unit = with(&unit, &original, path, name).unwrap_or(unit);
        }
    }
    unit
}

/// `None` if the file does not have the flag in a form that can be cut out.
fn without(unit: &Unit, path: &str, name: &str) -> Option<Unit> {
    if !EDITABLE.iter().any(|folder| path.starts_with(folder)) {
        return None;
    }
    let mut wanted = unit.flags(&[]);
    wanted.retain(|flag| flag.name != name || flag.origin != path);
    let mut unit = unit.clone();
    for place in places(unit.text(path)?, name).into_iter().rev() {
        let edited = unit.with_text(path, &cut(unit.text(path)?, place));
        // Other commands have flags too. And only a variable can take one back after someone has edited the file.
        if edited.flags(&[]) != unit.flags(&[]) && edited.variables_in(path).ne(unit.variables_in(path)) {
            unit = edited;
        }
    }
    Some(unit).filter(|edited| edited.flags(&[]) == wanted)
}

/// One blank goes with it.
fn cut(text: &str, place: Range<usize>) -> String {
    let (before, after) = (&text[..place.start], &text[place.end..]);
    match after.strip_prefix(' ') {
        Some(after) => format!("{before}{after}"),
        None => format!("{}{after}", before.strip_suffix(' ').unwrap_or(before)),
    }
}

/// Adds the flag to the variable that had it in `original`. `None` if the file has it again, or lacks that variable.
fn with(unit: &Unit, original: &Unit, path: &str, name: &str) -> Option<Unit> {
    let (variable, value) = original.variables_in(path).find(|(_, value)| !places(value, name).is_empty())?;
    let words: Vec<_> = places(value, name).into_iter().map(|place| &value[place]).collect();
    let text = unit.text(path)?;
    let (start, assignment) = text.rmatch_indices(&format!("{variable}=")).find(|(at, _)| !is_in_comment(text, *at))?;
    let (head, rest) = text.split_at(start + assignment.len());
    let (quote, rest) = rest.split_at(usize::from(rest.starts_with(QUOTES)));
    let edited = unit.with_text(path, &format!("{head}{quote}{} {rest}", words.join(" ")));

    let split =
        |unit: &Unit| unit.flags(&[]).into_iter().partition::<Vec<_>, _>(|f| f.name == name && f.origin == path);
    let ((wanted, _), (_, others)) = (split(original), split(unit));
    (split(&edited) == (wanted, others)).then_some(edited)
}

/// Where `--name=value` or `--name value` stands.
fn places(text: &str, name: &str) -> Vec<Range<usize>> {
    let ends_word = |c: char| c.is_whitespace() || QUOTES.contains(&c);
    let mut places = Vec::new();
    for (start, _) in text.match_indices('-') {
        let starts_word = text[..start].chars().next_back().is_none_or(|c| ends_word(c) || c == '=');
        if !starts_word || is_in_comment(text, start) {
            continue;
        }
        let name_end = text[start..].find(|c| ends_word(c) || c == '=').map_or(text.len(), |length| start + length);
        if flag_name(&text[start..name_end]) != name {
            continue;
        }
        let rest = &text[name_end..];
        let value = rest.strip_prefix('=').unwrap_or(rest.trim_start_matches([' ', '\t']));
        let is_value = rest.starts_with('=') || (rest.starts_with([' ', '\t']) && !is_flag(value));
        let length = if is_value { value_length(value) } else { 0 };
        places.push(start..if length == 0 { name_end } else { text.len() - value.len() + length });
    }
    places
}

/// A quote at its start is the value's own if something follows it. Any other ends the variable.
fn value_length(value: &str) -> usize {
    let word = value.split(|c: char| c.is_whitespace() || c == '\\').next().unwrap_or_default();
    match word.strip_prefix(QUOTES).and_then(|inner| inner.find(QUOTES)) {
        Some(inner) => inner + 2,
        None => word.find(QUOTES).unwrap_or(word.len()),
    }
}

fn is_in_comment(text: &str, position: usize) -> bool {
    text[..position].rsplit('\n').next().is_some_and(|line| line.trim_start().starts_with(['#', ';']))
}
