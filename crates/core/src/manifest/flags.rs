//! The main container's command line, read as flags. Hand edits may use `args`, one dash or `--name value`.

use std::collections::BTreeSet;

use kubeturn_api::{Component, flag_name, locked};
use serde_json::{Value, json};

use super::Manifest;
use crate::{items, text};

const LISTS: [&str; 2] = ["command", "args"];

/// One word of the command line, and the flag that it is part of. Words before the first flag are the program.
struct Word {
    list: &'static str,
    text: String,
    flag: Option<String>,
}

fn flag_in(word: &str) -> Option<String> {
    let name = flag_name(word.split('=').next()?);
    (word.starts_with('-') && name.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(name)
}

impl Manifest {
    fn words(&self) -> Vec<Word> {
        let mut flag = None;
        let mut words = Vec::new();
        for list in LISTS {
            for word in items(&self.container()[list]) {
                flag = flag_in(text(word)).or(flag);
                words.push(Word { list, text: text(word).into(), flag: flag.clone() });
            }
        }
        words
    }

    pub fn command_line(&self) -> Vec<String> {
        self.words().into_iter().map(|word| word.text).collect()
    }

    pub fn program(&self) -> Vec<String> {
        self.words().into_iter().filter(|word| word.flag.is_none()).map(|word| word.text).collect()
    }

    pub fn flag_names(&self) -> BTreeSet<String> {
        self.words().into_iter().filter_map(|word| word.flag).collect()
    }

    pub(super) fn flag_words(&self, name: &str) -> Vec<String> {
        self.words().into_iter().filter(|word| word.flag.as_deref() == Some(name)).map(|word| word.text).collect()
    }

    /// Every value that the process gets for a flag, etcd's variables included. A bare flag is `true`.
    pub fn values(&self, name: &str) -> Vec<String> {
        let mut values = Vec::new();
        for word in self.flag_words(name) {
            if flag_in(&word).is_some() {
                values.push(self.expand(word.split_once('=').map_or("true", |(_, value)| value)));
            } else if let Some(last) = values.last_mut() {
                *last = self.expand(&word);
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
        let mut words = self.words();
        let is_it = |word: &Word| word.flag.as_deref() == Some(name);
        let next = || words.iter().position(|word| word.flag.as_deref().is_some_and(|flag| flag > name));
        let position = words.iter().position(is_it).or_else(next).unwrap_or(words.len());
        let list = words.get(position).or(words.last()).map_or(LISTS[0], |word| word.list);
        words.retain(|word| !is_it(word));
        words.splice(position..position, new.iter().map(|text| Word { list, text: text.clone(), flag: None }));

        let Some(Value::Object(container)) = self.container_mut() else { return };
        for list in LISTS {
            let texts: Vec<_> = words.iter().filter(|word| word.list == list).map(|word| &word.text).collect();
            if texts.is_empty() {
                container.remove(list);
            } else {
                container.insert(list.into(), json!(texts));
            }
        }
    }
}
