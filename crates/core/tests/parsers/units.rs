use kubeturn_core::kubelet::unit::{self, Unit};
use proptest::prelude::*;

use crate::{seeded, soup};

const START: &str = "EnvironmentFile=/env\nExecStart=/kubelet $KUBELET_CONFIG_ARGS $EXTRA";
const PIECES: &[&str] = &[
    "\n",
    "\r\n",
    " ",
    "\\",
    "\"",
    "'",
    "#",
    ";",
    "=",
    "$",
    "${",
    "}",
    "%",
    "é",
    "A",
    "x4",
    "u00e9",
    "[Service]",
    "\nEnvironment=",
    "\nExecStart=",
    "\nEXTRA=",
    "--v",
];
const WORD: &str = "[-a=#;$%{}é\"'\\\\ ]{1,8}";

fn unit(settings: &str, file: &str) -> Unit {
    Unit::parse(&[("/a.service".into(), format!("[Service]\n{settings}"))], |_| Some(file.into()))
}

fn arguments(settings: &str, file: &str) -> Vec<String> {
    unit(settings, file).command_line(&[]).split_off(1)
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn words_come_back_from_each_place_that_can_hold_them(words in prop::collection::vec(WORD, 1..4), breaks: bool) {
        let joined = |between| words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(between);
        let in_command = joined(if breaks { " \\\n# a comment\n  " } else { " " }).replace('%', "%%").replace('$', "$$");
        prop_assert_eq!(&arguments(&format!("ExecStart=/kubelet {in_command}"), ""), &words);

        let assignment = quoted(&format!("EXTRA={}", joined(" "))).replace('%', "%%");
        prop_assert_eq!(&arguments(&format!("Environment={assignment}\n{START}"), ""), &words);

        let in_file = quoted(&joined(if breaks { "\n" } else { " " }));
        prop_assert_eq!(&arguments(START, &format!("# it's\nEXTRA = {in_file}\r\nB=1")), &words);
    }

    #[test]
    fn a_drop_in_adds_its_words_to_any_unit_that_takes_one(
        settings in soup(PIECES, 12),
        file in soup(PIECES, 12),
        added in prop::collection::vec("--v=[1#;$%{}é]{0,2}", 0..3),
    ) {
        let own = format!("[Service]\nEnvironment=KUBELET_CONFIG_ARGS=--v=1\n{START}\n{settings}");
        let read = |files: &[(String, String)]| Unit::parse(files, |_| Some(file.clone()));
        let before = read(&[("/a.service".into(), own.clone())]);
        before.flags(&added);
        if let Ok(drop_in) = before.drop_in(&added) {
            prop_assert_eq!(&unit::added_by(&drop_in, &before), &added);
            let after = read(&[("/a.service".into(), own), ("/b.conf".into(), drop_in)]);
            prop_assert_eq!(after.command_line(&[]), before.command_line(&added));
        }
    }
}

#[test]
fn a_unit_is_read_as_systemd_reads_it() {
    let cases: [(&str, &[&str]); 8] = [
        ("ExecStart=/kubelet a #b c", &["a", "#b", "c"]),
        ("ExecStart=/kubelet a\\sb \\x41\\101\\u00e9 \\d", &["a b", "AAé", "\\d"]),
        ("ExecStart=/kubelet a\\\\\nUser=b", &["a\\"]),
        ("ExecStart=/kubelet a \\", &["a"]),
        ("ExecStart=/kubelet --a=${UNSET} $UNSET $$A", &["--a=", "$A"]),
        ("Environment=A=${B}${B} B=1\nExecStart=/kubelet ${A}", &["${B}${B}"]),
        ("Environment='A=1 2'\nExecStart=/kubelet $A ${A}", &["1", "2", "1 2"]),
        ("ExecStart=/kubelet $A\n[Unit]\nEnvironment=A=1", &[]),
    ];
    for (settings, expected) in cases {
        assert_eq!(arguments(settings, ""), expected, "{settings}");
    }
    assert_eq!(unit("ExecStart=-/kubelet", "").command_line(&[]), ["/kubelet"]);
}

#[test]
fn an_environment_file_is_read_as_systemd_reads_it() {
    let cases: [(&str, &[&str]); 6] = [
        ("EXTRA=\"--a=1\n  --b=2\"\n", &["--a=1", "--b=2"]),
        ("EXTRA='--a=1\n--b=2'\n", &["--a=1", "--b=2"]),
        ("EXTRA=--a=1,\\\n2 \\\n --b\n", &["--a=1,2", "--b"]),
        ("EXTRA=\"--a=1,\\\n2\"", &["--a=1,2"]),
        ("EXTRA=--a=\"1 2\" #b\n", &["--a=1 2", "#b"]),
        ("EXTRA=--a\n;EXTRA=--b\nnothing\nexport EXTRA=--c", &["--a"]),
    ];
    for (file, expected) in cases {
        assert_eq!(arguments(START, file), expected, "{file}");
    }
}
