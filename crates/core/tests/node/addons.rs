//! The Corefile editor, and the checks on an addon that need no pod.

use kubeturn_api::CoreDnsSpec;
use kubeturn_core::addons::corefile::{Item, blocks, edit, whole, withdraw};
use kubeturn_core::addons::{dns, kube_proxy};
use kubeturn_core::revision::Revision;
use proptest::prelude::*;
use serde_json::{Value, json};

const STOCK: &str = "# ours\n.:53 {\n    errors\n    forward . /etc/resolv.conf { # why\n       max_concurrent 1000\n    }\n    loop\n}\n";

fn freeze(fields: &Value) -> Result<CoreDnsSpec, String> {
    Revision::freeze(&serde_json::from_value(json!({"coreDNS": fields})).unwrap())
        .map(|frozen| frozen.settings.core_dns)
}

fn all_three() -> CoreDnsSpec {
    let stub = json!({"zone": "Corp.Example.", "servers": ["[2001:db8::1]:5353"]});
    freeze(
        &json!({"upstreams": ["192.0.2.53"], "stubZones": [stub], "hosts": [{"ip": "192.0.2.1", "names": ["a", "b"]}]}),
    )
    .unwrap()
}

/// Every directive, with the first words of the blocks around it.
fn directives(items: &[Item], path: &str) -> Vec<String> {
    let with_inner = |item: &Item| {
        let words = item.words();
        let inner = directives(&item.inner, &format!("{path}{} > ", words.first().unwrap_or(&"")));
        [vec![format!("{path}{}", words.join(" "))], inner].concat()
    };
    items.iter().flat_map(with_inner).collect()
}

#[test]
fn the_stock_file_gets_marked_lines() {
    let expected = "corp.example:53 { # kubeturn
    errors # kubeturn
    cache 30 # kubeturn
    loop # kubeturn
    forward . [2001:db8::1]:5353 # kubeturn
} # kubeturn
# ours
.:53 {
    hosts { # kubeturn
        192.0.2.1 a b # kubeturn
        fallthrough # kubeturn
    } # kubeturn
    errors
    forward . 192.0.2.53 { # why # kubeturn
# before kubeturn:     forward . /etc/resolv.conf { # why
       max_concurrent 1000
    }
    loop
}
";
    assert_eq!(edit(STOCK, &all_three()).unwrap(), expected);
    assert_eq!(withdraw(&expected.replace("    errors\n", "    log\n")), STOCK.replace("errors", "log"));
}

#[test]
fn a_host_goes_into_the_block_that_gets_its_queries() {
    let mut spec = all_three();
    spec.hosts[0].names = ["a.corp.example", "b.own.example", "c.example"].map(String::from).into();
    let edited = edit(&format!("own.example {{\n    log\n}}\n{STOCK}"), &spec).unwrap();
    let mut entries = directives(&blocks(&edited), "");
    entries.retain(|line| line.contains("192.0.2.1"));
    let expected = [("corp.example:53", "a.corp.example"), ("own.example", "b.own.example"), (".:53", "c.example")];
    assert_eq!(entries, expected.map(|(block, name)| format!("{block} > hosts > 192.0.2.1 {name}")));
}

#[test]
fn a_file_that_has_lost_its_marks_needs_no_second_edit() {
    let edited = edit(STOCK, &all_three()).unwrap();
    let bare: String = edited.lines().flat_map(|line| [line.split('#').next().unwrap(), "\n"]).collect();
    assert_eq!(edit(&bare, &all_three()).unwrap(), bare);
}

#[test]
fn a_file_that_cannot_be_edited_by_lines_is_refused() {
    for (text, error) in
        [("a.example {\n}\n", "no block for the zone '.'"), ("\n. { errors }\n", "line 2 of the Corefile")]
    {
        assert!(edit(text, &all_three()).unwrap_err().contains(error), "{text}");
    }
}

#[test]
fn the_specs_own_file_is_edited_in_the_same_way() {
    let edited = edit(STOCK, &all_three()).unwrap();
    for text in [STOCK, &edited] {
        assert_eq!(whole(&CoreDnsSpec { corefile: Some(text.into()), ..all_three() }), Ok(Some(edited.clone())));
        assert_eq!(whole(&freeze(&json!({"corefile": text})).unwrap()), Ok(Some(text.into())));
    }
}

fn corefile() -> impl Strategy<Value = String> {
    let plugins = [
        "errors",
        "# forward . { in a comment",
        "",
        "cache 30 {\n\tdenial 5 # }\n}",
        "template IN A {\n answer \"{{ .Name }} \\\" # }\n forward . x\"\n}",
        "forward other.example 192.0.2.9",
    ];
    let hosts = prop::sample::select(vec!["", "hosts /etc/extra", "hosts {\n 192.0.2.7 own\n fallthrough\n}"]);
    let forward = prop::sample::select(vec![
        "",
        "forward . /etc/resolv.conf",
        "\tforward . 192.0.2.8 192.0.2.9 {\n policy random\n}",
    ]);
    let key = prop::sample::select(vec![".:53 {", ". {  # main", "dns://.:53\n{", "a.example,\n. {"]);
    let other = prop::sample::select(vec![
        "",
        ".:5353 {\n forward . 192.0.2.5\n}\n",
        "corp.example {\n log\n forward . 192.0.2.6\n}\n",
        "(part) {\n log\n}\n",
    ]);
    let body = (prop::sample::subsequence(plugins.to_vec(), 0..=6), hosts, forward);
    let body =
        body.prop_flat_map(|(plugins, hosts, forward)| Just([plugins, vec![hosts, forward]].concat()).prop_shuffle());
    (other, key, body, prop::sample::select(vec!["\n", "\r\n"]), any::<bool>()).prop_map(
        |(other, key, body, newline, ends)| {
            format!("{other}{key}\n{}\n}}{}", body.join("\n"), if ends { "\n" } else { "" }).replace('\n', newline)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_editor_keeps_what_it_does_not_own(text in corefile()) {
        let edited = edit(&text, &all_three()).unwrap();
        prop_assert_eq!(withdraw(&edited), text.clone());
        let (old, new) = (directives(&blocks(&text), ""), directives(&blocks(&edited), ""));
        for kept in old.iter().filter(|line| !line.contains("> forward . ") || line.starts_with(".:5353")) {
            prop_assert!(new.contains(kept), "{} is gone from\n{}", kept, edited);
        }
        for ending in ["> forward . 192.0.2.53", "> hosts > 192.0.2.1 a b", "> forward . [2001:db8::1]:5353"] {
            prop_assert_eq!(new.iter().filter(|line| line.ends_with(ending)).count(), 1, "{} in\n{}", ending, edited);
        }
        let plugins = blocks(&edited).pop().unwrap().inner;
        prop_assert_eq!(plugins.iter().filter(|plugin| plugin.words()[0] == "hosts").count(), 1);
    }

    #[test]
    fn user_text_cannot_add_a_directive(place in 0..5_usize, extra in "[a1.: {}#\",$%()\n\t]{0,3}(log)?", in_front: bool) {
        let mut words = ["192.0.2.53", "corp.example", "192.0.2.54", "192.0.2.1", "name"].map(String::from);
        let at = if in_front { 0 } else { words[place].len() };
        words[place].insert_str(at, &extra);
        let [upstream, zone, server, ip, name] = words;
        let fields = json!({"upstreams": [upstream], "stubZones": [{"zone": zone, "servers": [server]}], "hosts": [{"ip": ip, "names": [name]}]});
        if let Ok(spec) = freeze(&fields) {
            let shape = |text: &str| directives(&blocks(text), "").iter().map(|line| line.split(' ').count()).collect::<Vec<_>>();
            let plain = CoreDnsSpec { hosts: freeze(&json!({"hosts": [{"ip": "::1", "names": ["a"]}]})).unwrap().hosts, ..all_three() };
            let (edited, expected) = (edit(STOCK, &spec).unwrap(), edit(STOCK, &plain).unwrap());
            prop_assert_eq!((shape(&edited), edited.lines().count()), (shape(&expected), expected.lines().count()));
            prop_assert!(!edited.contains(['$', '%', '"', '(', ',']));
        }
    }
}

#[test]
fn the_spec_is_refused_by_field() {
    let stub = json!({"zone": "a", "servers": ["192.0.2.1"]});
    for (fields, error) in [
        (json!({"upstreams": ["dns.example"]}), "coreDNS.upstreams has \"dns.example\", which is not an IP address"),
        (json!({"stubZones": [{"zone": ".", "servers": ["192.0.2.1"]}]}), "coreDNS.stubZones has \".\""),
        (json!({"stubZones": [stub, stub]}), "coreDNS.stubZones needs a once"),
        (json!({"hosts": [{"ip": "a", "names": ["b"]}]}), "coreDNS.hosts has \"a\""),
        (json!({"corefile": ". { log }", "upstreams": ["192.0.2.1"]}), "coreDNS.corefile cannot take upstreams"),
    ] {
        assert!(freeze(&fields).unwrap_err().starts_with(error), "{error}");
    }
}

#[test]
fn a_loop_that_no_canary_would_show_is_found() {
    let is_found = |target, plugin| {
        let text = STOCK.replace("/etc/resolv.conf", target).replace("loop", plugin);
        dns::hidden_loop(&text, &["10.96.0.10".parse().unwrap()]).is_some()
    };
    assert!(is_found("192.0.2.1 10.96.0.10", "loop") && is_found("dns://127.0.0.1:53", "log"));
    assert!(!is_found("127.0.0.1", "loop") && !is_found("127.0.0.1:5353", "log"));
}

#[test]
fn only_a_mode_change_that_leaves_rules_behind_is_guarded() {
    let mode = |mode: &str| json!({"mode": mode}).as_object().unwrap().clone();
    for (old, new, is_guarded) in [
        ("", "ipvs", true),
        ("ipvs", "iptables", true),
        ("", "nftables", false),
        ("nftables", "ipvs", false),
        ("", "iptables", false),
    ] {
        assert_eq!(kube_proxy::stale_rules(&mode(old), &mode(new)).is_some(), is_guarded, "{old} {new}");
    }
}
