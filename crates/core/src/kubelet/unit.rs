//! Reads the kubelet's next command line out of its systemd unit, and writes the drop-in that adds to it.
//!
//! The drop-in overrides `KUBELET_CONFIG_ARGS`. `KUBELET_EXTRA_ARGS` would lose to `/etc/default/kubelet`, and the
//! unit's own files belong to the package. Where an installer's unit lacks the variable, the drop-in repeats
//! `ExecStart` instead, with kubeturn's words at its end.

use std::collections::BTreeMap;

use kubeturn_api::flag_name;

use super::flags::Flag;
use super::systemd::{self, setting_words, variable_words};
use crate::is_flag;

/// Last of all drop-ins, `systemctl edit`'s among them.
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-kubeturn.conf";
const VARIABLE: &str = "KUBELET_CONFIG_ARGS";
/// Between a repeated command and kubeturn's words.
const MORE: &str = " \\\n  ";

/// Such a word reaches the program as it is, and cannot end its line or its quotes.
pub fn is_plain_word(word: &str) -> bool {
    !word.contains(|c: char| c.is_whitespace() || c.is_control() || ['"', '\'', '\\'].contains(&c))
}

fn is_read_later(path: &str) -> bool {
    path.rsplit('/').next() > DROP_IN.rsplit('/').next()
}

/// Text, and the file that it comes from.
type Sourced = (String, String);

/// `kubelet.service` without kubeturn's drop-in.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// `ExecStart`, as it is written.
    command: Sourced,
    variables: BTreeMap<String, Sourced>,
    /// A file that sets the variable after the drop-in would.
    rival: Option<String>,
    /// The unit's own files as path and text, in systemd's order.
    files: Vec<(String, String)>,
    /// Each `EnvironmentFile`, by path.
    environment: BTreeMap<String, String>,
}

impl Unit {
    /// `files` are the unit's, as path and text, in the order in which systemd reads them.
    pub fn parse(files: &[(String, String)], read: impl Fn(&str) -> Option<String>) -> Self {
        let (mut unit, mut environment_files) = (Self { files: files.to_vec(), ..Self::default() }, Vec::new());
        for (path, text) in files.iter().filter(|(path, _)| path != DROP_IN) {
            for (key, value) in systemd::service_settings(text) {
                match key.as_str() {
                    "ExecStart" => unit.command = (value, path.clone()),
                    "Environment" if value.is_empty() => unit.variables.clear(),
                    "Environment" => {
                        for (name, value) in setting_words(&value).iter().filter_map(|word| word.split_once('=')) {
                            unit.define(name, value, path, is_read_later(path));
                        }
                    }
                    "EnvironmentFile" if value.is_empty() => environment_files.clear(),
                    "EnvironmentFile" => environment_files.push(value.trim_start_matches('-').to_owned()),
                    _ => {}
                }
            }
        }
        for path in environment_files {
            let Some(text) = read(&path) else { continue };
            for (name, value) in systemd::environment_file(&text) {
                unit.define(&name, &value, &path, true);
            }
            unit.environment.insert(path, text);
        }
        unit
    }

    /// Each file that it was read from, by path.
    pub fn texts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.files.iter().map(|(path, text)| (path, text)).chain(&self.environment)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.texts().find(|(known, _)| *known == path).map(|(_, text)| text.as_str())
    }

    /// Whether systemd reads the file only when it is reloaded.
    pub fn is_unit_file(&self, path: &str) -> bool {
        self.files.iter().any(|(known, _)| known == path)
    }

    /// The unit as it would be with this text in one of its files.
    #[must_use]
    pub fn with_text(&self, path: &str, text: &str) -> Self {
        let choose = |known: &str, old: &String| if known == path { text.to_owned() } else { old.clone() };
        let files: Vec<_> = self.files.iter().map(|(known, old)| (known.clone(), choose(known, old))).collect();
        Self::parse(&files, |known| Some(choose(known, self.environment.get(known)?)))
    }

    /// The variables that one file sets, with their values.
    pub(super) fn variables_in<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.variables.iter().filter(move |(_, (_, origin))| origin == path).map(|(name, (value, _))| (name, value))
    }

    fn define(&mut self, name: &str, value: &str, origin: &str, wins: bool) {
        if name == VARIABLE && wins {
            self.rival = Some(origin.into());
        }
        self.variables.insert(name.into(), (value.into(), origin.into()));
    }

    fn config_args(&self) -> Vec<String> {
        self.variables.get(VARIABLE).map(|(value, _)| variable_words(value)).unwrap_or_default()
    }

    fn words(&self) -> Vec<String> {
        setting_words(self.command.0.trim_start_matches(['-', '+', '!']))
    }

    fn uses_variable(&self) -> bool {
        self.words().contains(&format!("${VARIABLE}"))
    }

    /// With `added` where the drop-in would put it.
    fn sourced_words(&self, added: &[String]) -> Vec<Sourced> {
        let mut all = Vec::new();
        for word in self.words() {
            let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) else {
                let variable = |name: &str| self.variables.get(name).map(|(value, _)| value.as_str());
                all.push((systemd::fill_in(&word, variable), self.command.1.clone()));
                continue;
            };
            if let Some((value, origin)) = self.variables.get(name) {
                all.extend(variable_words(value).into_iter().map(|word| (word, origin.clone())));
            }
            if name == VARIABLE {
                all.extend(added.iter().map(|word| (word.clone(), DROP_IN.into())));
            }
        }
        if !self.uses_variable() {
            all.extend(added.iter().map(|word| (word.clone(), DROP_IN.into())));
        }
        all
    }

    /// The program, then its arguments.
    pub fn command_line(&self, added: &[String]) -> Vec<String> {
        self.sourced_words(added).into_iter().map(|(word, _)| word).collect()
    }

    pub fn flags(&self, added: &[String]) -> Vec<Flag> {
        let mut words = self.sourced_words(added).into_iter().skip(1).peekable();
        let mut flags = Vec::new();
        while let Some((word, origin)) = words.next() {
            let (name, value) = match word.split_once('=') {
                Some((name, value)) => (name, value.into()),
                None => (&*word, words.next_if(|(next, _)| !is_flag(next)).map_or("true".into(), |next| next.0)),
            };
            flags.push(Flag { name: flag_name(name), value, origin });
        }
        flags
    }

    /// The node's own value of a flag.
    pub fn value(&self, name: &str) -> Option<String> {
        self.flags(&[]).into_iter().rfind(|flag| flag.name == name).map(|flag| flag.value).filter(|v| !v.is_empty())
    }

    /// The text of the drop-in, or why one would have no effect.
    pub fn drop_in(&self, added: &[String]) -> Result<String, String> {
        if !self.uses_variable() {
            return self.repeat_command(added);
        }
        if let Some(rival) = &self.rival {
            return Err(format!("{rival} sets {VARIABLE}, which kubeturn needs. Move its flags to KUBELET_EXTRA_ARGS"));
        }
        let own = self.config_args();
        let all = [&own, added].concat();
        if let Some(word) = all.iter().find(|word| !is_plain_word(word)) {
            return Err(format!("{VARIABLE} cannot carry {word:?}"));
        }
        Ok(format!(
            "# Written by kubeturn. It repeats this node's own {VARIABLE} and adds to it.\n\
             [Service]\nEnvironment=\"{VARIABLE}={}\"\n",
            all.join(" ").replace('%', "%%")
        ))
    }

    fn repeat_command(&self, added: &[String]) -> Result<String, String> {
        let (command, origin) = &self.command;
        if is_read_later(origin) {
            return Err(format!("{origin} sets ExecStart, and is read after {DROP_IN}. Give it an earlier name"));
        }
        let takes_a_word = setting_words(&format!("{command} end")).last().is_some_and(|last| last == "end");
        if self.words().is_empty() || !takes_a_word {
            return Err(format!("ExecStart in {origin} is empty, or has a quote that does not end"));
        }
        if let Some(word) = added.iter().find(|word| !is_plain_word(word)) {
            return Err(format!("ExecStart cannot carry {word:?}"));
        }
        let added = added.join(" ").replace('%', "%%").replace('$', "$$");
        Ok(format!(
            "# Written by kubeturn. It repeats this node's own ExecStart and adds to it.\n\
             [Service]\nExecStart=\nExecStart={command}{MORE}{added}\n"
        ))
    }

    /// The unit as it really starts, if its own `ExecStart` has changed since the drop-in repeated it.
    pub fn as_outdated_by(&self, drop_in: &str) -> Option<Self> {
        let (repeated, _) = split_command(drop_in)?;
        let outdated = Self { command: (repeated.into(), self.command.1.clone()), ..self.clone() };
        (outdated.words() != self.words()).then_some(outdated)
    }

    /// Its `ExecStart`, for a message.
    pub fn command(&self) -> String {
        self.words().join(" ")
    }
}

/// The `ExecStart` that a drop-in repeats, and what it adds.
fn split_command(drop_in: &str) -> Option<(&str, &str)> {
    drop_in.rsplit_once("\nExecStart=")?.1.rsplit_once(MORE)
}

/// What an earlier drop-in adds to the node's own flags.
pub fn added_by(drop_in: &str, unit: &Unit) -> Vec<String> {
    if let Some((_, added)) = split_command(drop_in) {
        return setting_words(added).iter().map(|word| word.replace("$$", "$")).collect();
    }
    let own = unit.config_args();
    let earlier = Unit::parse(&[(String::new(), drop_in.into())], |_| None);
    let all = earlier.config_args();
    match all.strip_prefix(own.as_slice()) {
        // The spec may repeat one of the node's own words.
        Some(added) => added.to_vec(),
        None => all.into_iter().filter(|word| !own.contains(word)).collect(),
    }
}
