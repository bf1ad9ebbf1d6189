use kubeturn_api::CoreDnsSpec;
use kubeturn_core::addons::corefile::{blocks, edit, withdraw};
use kubeturn_core::addons::dns::hidden_loop;
use proptest::prelude::*;
use serde_json::json;

use crate::{seeded, soup};

const PIECES: &[&str] = &[
    "\n",
    "\n",
    "\r\n",
    " ",
    "\t",
    " {",
    " {\n",
    " }",
    "\n}\n",
    "\"",
    "\\",
    "#",
    ",",
    ".",
    "é",
    "\u{a0}",
    "log",
    "\nforward . 192.0.2.9",
    "\nhosts",
    "\ncorp.example",
    "\n.:53",
    " \"a\"",
];

/// Whole directives, so that any row of them is a Corefile that CoreDNS could read.
const DIRECTIVES: &[&str] = &[
    "errors\n",
    "\n",
    "# } \" {\n",
    "log . \"{\" \"}\"\n",
    "log . \"a\n} # \\\" {\nforward . 192.0.2.7\"\n",
    "rewrite name a,\n",
    "cache 30 {\n denial 5\n}\n",
    "cache\n{\n}\n",
    "forward \"other.example\" 192.0.2.8\n",
];

fn spec() -> CoreDnsSpec {
    let stubs = json!([{"zone": "corp.example", "servers": ["192.0.2.54"]}]);
    let hosts = json!([{"ip": "192.0.2.1", "names": ["a", "a.corp.example"]}]);
    serde_json::from_value(json!({"upstreams": ["192.0.2.53"], "stubZones": stubs, "hosts": hosts})).unwrap()
}

/// The targets of each `forward .` in the last block.
fn upstreams(text: &str) -> Vec<String> {
    let directives = blocks(text).pop().unwrap().inner;
    directives.iter().filter_map(|item| Some(item.words().strip_prefix(&["forward", "."])?.join(" "))).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_refused_or_edited_so_that_it_can_be_taken_back(before in soup(PIECES, 3), inside in soup(PIECES, 12)) {
        let text = format!("{before}\n. {{{inside}\n}}\n");
        hidden_loop(&text, &[]);
        if let Ok(edited) = edit(&text, &spec()) {
            prop_assert_eq!(withdraw(&edited), text);
            // Nothing was put inside a quote or a comment.
            let read = blocks(&edited);
            let mut directives = read.iter().flat_map(|block| &block.inner);
            prop_assert!(directives.any(|item| item.words() == ["forward", ".", "192.0.2.53"]), "{}", edited);
        }
    }

    #[test]
    fn the_one_forward_is_found_among_any_directives(before in soup(DIRECTIVES, 5), after in soup(DIRECTIVES, 5)) {
        let text = format!(".:53 {{\n{before}forward . 10.96.0.10\n{after}}}\n");
        prop_assert_eq!(hidden_loop(&text, &["10.96.0.10".parse().unwrap()]), "10.96.0.10:53".parse().ok());
        prop_assert_eq!(upstreams(&edit(&text, &spec()).unwrap()), ["192.0.2.53"]);
    }
}

#[test]
fn a_quoted_word_counts() {
    let service = ["10.96.0.10".parse().unwrap()];
    assert_eq!(hidden_loop(". {\n forward . \"10.96.0.10\"\n}\n", &service), "10.96.0.10:53".parse().ok());
    assert_eq!(upstreams(&edit("\".\" {\n}\n", &spec()).unwrap()), ["192.0.2.53"]);
    for text in [". {\n forward \".\" 192.0.2.9\n}\n", ". { \"a\nb\"\n}\n"] {
        assert!(edit(text, &spec()).unwrap_err().contains("cannot be edited"), "{text}");
    }
}

#[test]
fn braces_cannot_fill_the_stack() {
    let text = format!(". {{\n forward . 127.0.0.1\n{}", "a { ".repeat(100_000));
    assert_eq!(hidden_loop(&text, &[]), "127.0.0.1:53".parse().ok());
}
