//! Everything that configures one node's kubelet, lowest first: the main file, drop-ins by name, then flags.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kubeturn_api::KubeletSpec;
use serde_json::{Value, json};

use super::flags::{self, Flag};
use super::unit;
use crate::document::published;
use crate::document::tree::{self, Tree};

/// Flags that add up when they are repeated.
pub(crate) const CUMULATIVE: [&str; 2] = ["feature-gates", "node-labels"];

#[derive(Clone, Debug, Default)]
pub struct Layers {
    pub main: Tree,
    pub drop_ins: BTreeMap<PathBuf, Tree>,
    pub flags: Vec<Flag>,
}

impl Layers {
    /// Without the kubelet's defaults, apart from those that a drop-in merges into.
    pub fn effective(&self) -> Tree {
        let mut config = self.main.clone();
        config.entry("evictionHard").or_insert_with(published::default_eviction);
        self.drop_ins.values().for_each(|drop_in| tree::merge(&mut config, drop_in));
        self.flags.iter().for_each(|flag| flag.apply(&mut config));
        config
    }

    /// The values of a flag that count. A node's own flag comes twice once the spec has it too.
    pub fn values(&self, name: &str) -> Vec<&str> {
        let mut values: Vec<_> = self.flags.iter().filter(|flag| flag.name == name).map(|flag| &*flag.value).collect();
        values.dedup();
        let adds_up = CUMULATIVE.contains(&name) || flags::separator(name).is_some();
        if adds_up { values } else { values.split_off(values.len().saturating_sub(1)) }
    }

    /// The fields of `spec` that the kubelet must come to show: all but those that the spec's own flags override.
    pub fn expected(&self, spec: &KubeletSpec) -> Tree {
        let mut expected = spec.config.clone();
        for (path, _) in tree::leaves(&spec.config) {
            if self.flags.iter().any(|flag| flag.origin == unit::DROP_IN && flag.governs(&path)) {
                tree::set(&mut expected, &path, None);
            }
        }
        expected
    }

    /// The spec's names for what differs in effect.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let (a, b) = (self.effective(), other.effective());
        let paths = [&a, &b].into_iter().flat_map(tree::leaves).map(|(path, _)| path);
        let fields = paths.filter(|path| tree::get(&a, path) != tree::get(&b, path));
        let flags = self.flags.iter().chain(&other.flags).filter(|flag| flag.name != "config-dir");
        let flags = flags.filter(|flag| self.flags.contains(flag) != other.flags.contains(flag));
        let names = fields.map(|path| format!("kubelet.config.{}", path.join(".")));
        names.chain(flags.map(|flag| format!("kubelet.{}", flag.name))).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether a kubelet would run the same with either. Where its values come from does not count.
    pub fn runs_like(&self, other: &Self) -> bool {
        let words = |layers: &Self| {
            let flags = layers.flags.iter().filter(|flag| flag.name != "config-dir");
            let mut words: Vec<_> = flags.map(|flag| (flag.name.clone(), flag.value.clone())).collect();
            words.sort_by(|a, b| a.0.cmp(&b.0));
            words.dedup();
            words
        };
        let (a, b) = (self.effective(), other.effective());
        let same = |(path, _): (tree::Path, &Value)| {
            tree::get(&a, &path)
                .zip(tree::get(&b, &path))
                .is_some_and(|(a, b)| tree::same(a, Some(b)) && tree::same(b, Some(a)))
        };
        words(self) == words(other) && [&a, &b].into_iter().flat_map(tree::leaves).all(same)
    }

    /// Names the first thing in `spec` that something else on the node would override. `own` is kubeturn's drop-in.
    pub fn shadow(&self, spec: &KubeletSpec, own: &Path) -> Option<String> {
        let (expected, effective) = (self.expected(spec), self.effective());
        let by_flag = |Flag { name, value, origin }: &Flag| {
            format!("the flag --{name}={value} in {origin}. To take that flag away, add {name} to kubelet.removeArgs")
        };
        let by_drop_in =
            |file: &Path| format!("the drop-in {}. Remove it there, or leave this out of the spec", file.display());
        let mut lost = tree::leaves(&expected);
        lost.retain(|(path, value)| !tree::same(value, tree::get(&effective, path)));
        let field = lost.into_iter().find_map(|(path, _)| {
            let flag = self.flags.iter().rfind(|flag| flag.governs(&path)).map(by_flag);
            let later = self.drop_ins.iter().rev().take_while(|(file, _)| *file != own);
            let mut setting = later.filter(|(_, drop_in)| tree::get(drop_in, &path).is_some());
            let culprit = flag.or_else(|| Some(by_drop_in(setting.next()?.0)))?;
            Some((format!("config.{}", path.join(".")), culprit))
        });
        let flag = || {
            spec.extra_args.iter().find_map(|arg| {
                let rivals = self.flags.iter().rev().take_while(|flag| flag.origin != unit::DROP_IN);
                let mut rivals = rivals.filter(|flag| flag.name == arg.name);
                let winner = if CUMULATIVE.contains(&arg.name.as_str()) {
                    rivals.find(|flag| contradicts(&flag.value, &arg.value))
                } else {
                    rivals.next().filter(|flag| flag.value != arg.value)
                };
                Some((arg.name.clone(), by_flag(winner?)))
            })
        };
        let (name, culprit) = field.or_else(flag)?;
        Some(format!("kubelet.{name} is shadowed by {culprit}"))
    }
}

/// Whether two lists of `key=value` give one key two values.
fn contradicts(a: &str, b: &str) -> bool {
    let mut pairs = a.split(',').filter_map(|pair| pair.split_once('='));
    pairs.any(|(key, value)| b.split(',').filter_map(|pair| pair.split_once('=')).any(|(k, v)| k == key && v != value))
}

/// The first expected field that a running kubelet does not show.
pub fn mismatch(expected: &Tree, shown: &Tree) -> Option<String> {
    tree::leaves(&showable(expected, shown)).into_iter().find_map(|(path, value)| {
        let actual = tree::get(shown, &path);
        let has = actual.map_or("nothing".into(), ToString::to_string);
        (!tree::same(value, actual)).then(|| format!("has {has} for {}, and not {value}", path.join(".")))
    })
}

/// The expected fields that a running kubelet shows as they were written.
pub fn showable(expected: &Tree, shown: &Tree) -> Tree {
    // The kubelet masks this one, and blanks these two when `reservedSystemCPUs` takes their place.
    let replaced = shown.get("reservedSystemCPUs").is_some_and(|cpus| cpus != "");
    let is_hidden = |path: &[String]| {
        path[0] == "staticPodURLHeader" || (replaced && path[0].ends_with("Reserved") && path[1..] == ["cpu"])
    };
    // For most fields it takes these to mean its default.
    let is_unset = |value: &Value| [json!(0), json!(""), json!("0s")].iter().any(|zero| tree::same(value, Some(zero)));
    let mut showable = expected.clone();
    for (path, _) in tree::leaves(expected).iter().filter(|(path, value)| is_hidden(path) || is_unset(value)) {
        tree::set(&mut showable, path, None);
    }
    showable
}
