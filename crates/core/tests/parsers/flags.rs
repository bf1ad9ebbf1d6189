use kubeturn_api::Component;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::flags::Flag;
use kubeturn_core::kubelet::unit::Unit;
use kubeturn_core::manifest::{Manifest, Slot};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::{seeded, soup};

const NAMES: &[&str] = &["a", "a-b", "v", "z", "2x"];

/// Flags as names and values, and as the words that a person might write for them.
fn command_line() -> impl Strategy<Value = (Vec<(&'static str, String)>, Vec<String>)> {
    let flag = (select(NAMES), "[a1/é][a1=,-]{0,3}|-[1-9]{1,3}", 0..4).prop_map(|(name, value, form)| match form {
        0 => ((name, "true".into()), vec![format!("--{name}")]),
        1 => ((name, value.clone()), vec![format!("--{name}"), value]),
        2 => ((name, value.clone()), vec![format!("--{}={value}", name.replace('-', "_"))]),
        _ => ((name, value.clone()), vec![format!("--{name}={value}")]),
    });
    prop::collection::vec(flag, 0..6).prop_map(|flags| {
        let (meant, words): (_, Vec<_>) = flags.into_iter().unzip();
        (meant, words.concat())
    })
}

/// The words from `split` on go in `args`.
fn manifest(words: &[String], split: usize) -> Manifest {
    let (command, args) = words.split_at(split.min(words.len()));
    let command = [&["program".into()], command].concat();
    let env = json!([{"name": "A", "value": "one"}, {"name": "B", "value": "$(A)$$(A)"}]);
    let container = json!({"name": "kube-scheduler", "command": command, "args": args, "env": env});
    Manifest::new(Component::Scheduler, json!({"spec": {"containers": [container]}})).unwrap()
}

fn as_fields(name: &str, value: &str) -> Value {
    let mut config = Tree::new();
    Flag { name: name.into(), value: value.into(), origin: String::new() }.apply(&mut config);
    config.into()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_gives_the_same_values((meant, words) in command_line(), split in 0..8_usize) {
        let manifest = manifest(&words, split);
        for name in NAMES {
            let expected: Vec<_> = meant.iter().filter(|flag| flag.0 == *name).map(|flag| flag.1.clone()).collect();
            prop_assert_eq!(manifest.values(name), expected);
        }
        let service = format!("[Service]\nExecStart=/kubelet {}", words.join(" "));
        let flags = Unit::parse(&[(String::new(), service)], |_| None).flags(&[]);
        prop_assert_eq!(flags.iter().map(|flag| (&*flag.name, flag.value.clone())).collect::<Vec<_>>(), meant);
    }

    #[test]
    fn setting_a_flag_changes_no_other(
        (_, words) in command_line(),
        split in 0..8_usize,
        name in select(NAMES),
        values in prop::collection::vec("[a =-]{0,3}", 0..3),
    ) {
        let before = manifest(&words, split);
        let mut after = before.clone();
        after.set_flag(name, &values.iter().map(|value| format!("--{name}={value}")).collect::<Vec<_>>());
        prop_assert_eq!(after.values(name), values);
        prop_assert_eq!(after.program(), ["program"]);
        let slot = Slot::Flag(name.into());
        prop_assert!(before.differences(&after).iter().all(|other| *other == slot));
        after.set(&slot, before.get(&slot));
        prop_assert_eq!(before.differences(&after), []);
    }

    #[test]
    fn doubled_dollar_signs_keep_any_word_as_it_is(word in soup(&["$", "(", ")", "A", "$(A)", "é"], 8)) {
        let manifest = manifest(&[], 0);
        prop_assert_eq!(manifest.expand(&word.replace('$', "$$")), word.clone());
        let expanded = manifest.expand(&format!("$(A){word}"));
        prop_assert!(expanded.starts_with("one"));
    }

    #[test]
    fn a_kubelet_flag_sets_its_own_field_whatever_its_value(
        (name, field) in select(&[
            ("max-pods", "maxPods"), ("eviction-hard", "evictionHard"), ("cluster-dns", "clusterDNS"),
            ("reserved-memory", "reservedMemory"), ("register-with-taints", "registerWithTaints"), ("vmodule", "logging"),
        ][..]),
        value in soup(&["a", "é", "0", "x", "1", "-", "+", "=", "<", ",", ":", ";", " "], 8),
    ) {
        prop_assert_eq!(as_fields(name, &value).as_object().unwrap().keys().cloned().collect::<Vec<_>>(), [field]);
    }

    #[test]
    fn a_number_is_read_as_go_reads_it(number: u32) {
        for written in [format!("{number}"), format!("0{number:o}"), format!("{number:#X}"), format!("+{number:#b}")] {
            prop_assert_eq!(as_fields("max-pods", &written), json!({"maxPods": number}));
        }
        prop_assert_eq!(as_fields("oom-score-adj", &format!("-{number}")), json!({"oomScoreAdj": -i64::from(number)}));
    }
}

#[test]
fn references_are_filled_in_as_the_kubelet_does() {
    let cases =
        [("$(B)", "one$(A)"), ("$$$(A)", "$one"), ("$(C)$(A", "$(C)$(A"), ("$(C$(A))", "$(C$(A))"), ("$()$", "$()$")];
    for (word, expected) in cases {
        assert_eq!(manifest(&[], 0).expand(word), expected);
    }
}
