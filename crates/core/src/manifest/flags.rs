//! The main container's command line, read as flags. Hand edits may use `args`, one dash or `--name value`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Arg, Component, flag_name, locked};
use serde_json::{Value, json};

use super::Manifest;
use crate::{is_flag, items, text};

const LISTS: [&str; 2] = ["command", "args"];

/// One word of the command line, and the flag that it is part of. Words before the first flag are the program.
struct Word<'a> {
    list: &'static str,
    text: &'a str,
    flag: Option<Cow<'a, str>>,
}

/// The guards read the command line very often, so a name is copied only if it needs another spelling.
fn flag_in(word: &str) -> Option<Cow<'_, str>> {
    let end = word.bytes().position(|byte| byte == b'=').unwrap_or(word.len());
    let name = word[..end].trim_start_matches('-');
    is_flag(word).then(|| if name.contains('_') { flag_name(name).into() } else { name.into() })
}

impl Manifest {
    fn words(&self) -> Vec<Word<'_>> {
        let mut flag = None;
        let mut words = Vec::new();
        for list in LISTS {
            for word in items(&self.container()[list]).iter().map(text) {
                flag = flag_in(word).or(flag);
                words.push(Word { list, text: word, flag: flag.clone() });
            }
        }
        words
    }

    pub fn command_line(&self) -> Vec<String> {
        self.words().into_iter().map(|word| word.text.into()).collect()
    }

    pub fn program(&self) -> Vec<String> {
        self.words().into_iter().filter(|word| word.flag.is_none()).map(|word| word.text.into()).collect()
    }

    pub fn flag_names(&self) -> BTreeSet<String> {
        self.words().into_iter().filter_map(|word| word.flag.map(String::from)).collect()
    }

    pub(super) fn flag_words(&self, name: &str) -> Vec<&str> {
        self.words().into_iter().filter(|word| word.flag.as_deref() == Some(name)).map(|word| word.text).collect()
    }

    /// The words of every flag, by its name.
    pub(super) fn flags(&self) -> BTreeMap<Cow<'_, str>, Vec<&str>> {
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        for word in self.words() {
            if let Some(flag) = word.flag {
                flags.entry(flag).or_default().push(word.text);
            }
        }
        flags
    }

    /// Every value that the process gets for a flag, etcd's variables included. A bare flag is `true`.
    pub fn values(&self, name: &str) -> Vec<String> {
        let (mut values, mut expand) = (Vec::new(), self.expander());
        for word in self.flag_words(name) {
            if is_flag(word) {
                values.push(expand(word.split_once('=').map_or("true", |(_, value)| value)));
            } else if let Some(last) = values.last_mut() {
                *last = expand(word);
            }
        }
        if self.component == Component::Etcd {
            values.extend(self.variable(&locked::etcd_variable(name)));
        }
        values
    }

    /// The value of a flag that takes one: the last wins.
    pub fn value(&self, name: &str) -> Option<String> {
        self.values(name).pop()
    }

    /// The elements of a flag that takes a comma-separated list.
    pub fn elements(&self, name: &str) -> Vec<String> {
        let values = self.values(name).join(",");
        values.split(',').map(str::trim).filter(|element| !element.is_empty()).map(String::from).collect()
    }

    /// Whether a boolean flag is set to false in any spelling that Go accepts.
    pub fn is_off(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| ["false", "f", "0"].contains(&value.to_lowercase().as_str()))
    }

    /// Replaces a flag where it stands. A new one goes where kubeadm's sorting would put it.
    pub fn set_flag(&mut self, name: &str, new: &[String]) {
        self.set_flags(&[(name, new.to_vec())].into());
    }

    /// Gives each flag that `args` names all of its values there, in their order.
    pub fn set_args(&mut self, args: &[Arg]) {
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        for Arg { name, value } in args {
            flags.entry(name.as_str()).or_default().push(format!("--{name}={value}"));
        }
        self.set_flags(&flags);
    }

    /// The same for many flags, in one pass. One that has its words already stays as it is.
    pub(super) fn set_flags(&mut self, flags: &BTreeMap<&str, Vec<String>>) {
        let present = self.flags();
        let mut changed: BTreeMap<_, _> = flags.iter().map(|(name, new)| (*name, new.as_slice())).collect();
        changed.retain(|name, new| present.get(*name).map_or(&[][..], Vec::as_slice) != *new);
        if changed.is_empty() {
            return;
        }
        let mut added = changed.clone().into_iter().filter(|(name, _)| !present.contains_key(*name)).peekable();
        let mut lists = BTreeMap::<_, Vec<Value>>::new();
        let mut put = |list, new: &[String]| lists.entry(list).or_default().extend(new.iter().map(|word| json!(word)));
        let mut last_list = LISTS[0];
        for Word { list, text, flag } in self.words() {
            while let Some((_, new)) = added.next_if(|(name, _)| flag.as_deref() > Some(name)) {
                put(list, new);
            }
            match flag.and_then(|flag| changed.get_mut(&*flag)) {
                // All go where the first of the old words stood.
                Some(new) => put(list, std::mem::take(new)),
                None => put(list, &[text.into()]),
            }
            last_list = list;
        }
        added.for_each(|(_, new)| put(last_list, new));

        let Some(Value::Object(container)) = self.container_mut() else { return };
        for list in LISTS {
            match lists.remove(list).filter(|words| !words.is_empty()) {
                Some(words) => container.insert(list.into(), words.into()),
                None => container.remove(list),
            };
        }
    }
}
