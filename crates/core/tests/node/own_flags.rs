//! Flags in a node's own files, as people write those.

use kubeturn_api::KubeletSpec;
use kubeturn_core::drift;
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::kubelet::own_flags::{Edit, give_back, take};
use kubeturn_core::kubelet::unit::Unit;

use crate::{args, spec};

const DEFAULTS: &str = "/etc/default/kubelet";
const UNIT: &str = "[Service]\nEnvironmentFile=-/etc/default/kubelet\n\
                    ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_EXTRA_ARGS --v=1\n";

fn unit(defaults: &str) -> Unit {
    Unit::parse(&[("/usr/lib/systemd/system/kubelet.service".into(), UNIT.into())], |_| Some(defaults.into()))
}

fn kubelet(fields: &str) -> (KubeletSpec, Vec<String>) {
    let spec = spec(&format!("kubelet: {{{fields}}}")).kubelet;
    let added = spec.extra_args.iter().map(|arg| format!("--{}={}", arg.name, arg.value)).collect();
    (spec, added)
}

#[test]
fn a_flag_that_is_in_the_way_goes_and_comes_back_byte_for_byte() {
    let file = |value: &str| format!("# was --max-pods=1\r\nKUBELET_EXTRA_ARGS={value}\r\nOTHER=x\r\n");
    for (found, left) in [
        ("--max-pods=60", ""),
        ("--max-pods=60 --node-labels=pool=general", "--node-labels=pool=general"),
        ("\"--node-ip=192.0.2.1 --max-pods 60\"", "\"--node-ip=192.0.2.1\""),
        ("'--max_pods=60 --a --max-pods=61'", "'--a'"),
        ("--a=1 --max-pods=\"60\" --max-pods-x=2", "--a=1 --max-pods-x=2"),
        ("\"--a=1 \\\n  --max-pods=60 \\\n  --b\"", "\"--a=1 \\\n  \\\n  --b\""),
    ] {
        for fields in [args("max-pods=200"), "removeArgs: [max-pods]".into()] {
            let (spec, added) = kubelet(&fields);
            let Edit { unit: edited, taken, refusal } = take(&unit(&file(found)), &spec, &added);
            assert_eq!(refusal, None);
            assert_eq!(edited.text(DEFAULTS), Some(&*file(left)), "{found}");
            assert_eq!(give_back(&edited, &taken).text(DEFAULTS), Some(&*file(found)));
        }
    }
}

#[test]
fn a_flag_that_the_spec_repeats_or_adds_to_stays_and_shows_as_no_change() {
    let node = unit("KUBELET_EXTRA_ARGS=--max-pods=60 --node-labels=pool=general\n");
    let (spec, added) = kubelet(&args("max-pods=60 node-labels=a=b"));
    assert!(take(&node, &spec, &added).taken.is_empty());

    let (_, added) = kubelet(&args("max-pods=60 node-labels=pool=general"));
    let [before, after] = [&[][..], &added].map(|added| Layers { flags: node.flags(added), ..Layers::default() });
    assert_eq!(drift::between_kubelets(&before, &after), []);
}

#[test]
fn someone_elses_edit_in_the_meantime_stays() {
    let (spec, added) = kubelet(&args("max-pods=200"));
    let taken = take(&unit("KUBELET_EXTRA_ARGS=\"--max-pods=60\"\n"), &spec, &added).taken;
    for (edited, given_back) in [
        ("KUBELET_EXTRA_ARGS=\"--a=1\"\n", "KUBELET_EXTRA_ARGS=\"--max-pods=60 --a=1\"\n"),
        ("KUBELET_EXTRA_ARGS=--max-pods=70\n", "KUBELET_EXTRA_ARGS=--max-pods=70\n"),
        ("# gone\n", "# gone\n"),
    ] {
        assert_eq!(give_back(&unit(edited), &taken).text(DEFAULTS), Some(given_back));
    }
}

#[test]
fn what_cannot_be_cut_out_exactly_is_refused() {
    let refusal = |defaults: &str, fields: &str| {
        let (spec, added) = kubelet(fields);
        take(&unit(defaults), &spec, &added).refusal.unwrap()
    };
    assert!(
        refusal("", "removeArgs: [v]").starts_with("kubelet.v is also set in /usr/lib/systemd/system/kubelet.service")
    );
    assert!(refusal("KUBELET_EXTRA_ARGS=--a='x y'", "removeArgs: [a]").contains("cannot take it out"));
}

#[test]
fn only_the_kubelets_variables_are_edited() {
    let path = "/etc/systemd/system/kubelet.service";
    let text = |flags: &str| {
        format!(
            "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS={flags}\" \"OTHER=--v=2\"\nExecStartPre=/bin/mkdir -v /a\n\
             ExecStart=/usr/bin/kubelet --port=1 $KUBELET_EXTRA_ARGS\n"
        )
    };
    let (spec, added) = kubelet("removeArgs: [port, v]");
    let edit = take(&Unit::parse(&[(path.into(), text("--v=2"))], |_| None), &spec, &added);
    assert_eq!(edit.unit.text(path), Some(&*text("")));
    assert!(edit.refusal.unwrap().starts_with("kubelet.port is also set in"));
}
