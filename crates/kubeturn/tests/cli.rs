//! The command line and the manual's examples, with no cluster.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kubeturn");
const HEAD: &str = "apiVersion: kubeturn.dev/v1alpha1\nkind: ClusterConfig\nmetadata: {name: cluster}\n";
const UNQUOTED: &str = "spec:\n  scheduler:\n    extraArgs: [{name: v, value: 2}]\n";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `content` is the file `input`. Returns the exit code, and standard output followed by standard error.
fn run_with(program: &Path, args: &[&str], content: &str, variables: &[(&str, &str)]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), content).unwrap();
    let mut command = Command::new(program);
    command.current_dir(&folder).env_clear().env("KUBECONFIG", "absent").envs(variables.iter().copied());
    let output = command.args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn run(args: &str, content: &str) -> (i32, String) {
    run_with(Path::new(PROGRAM), &args.split_whitespace().collect::<Vec<_>>(), content, &[])
}

fn files(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    files("docs")
        .into_iter()
        .chain([root().join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// Each with its language.
fn blocks() -> Vec<(String, String)> {
    let of_page = |(_, page): (_, String)| -> Vec<_> {
        let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        blocks.map(|(language, block)| (language.into(), block.into())).collect()
    };
    pages().flat_map(of_page).collect()
}

#[test]
fn exit_codes_tell_the_outcomes_apart() {
    let bad = format!("{HEAD}{UNQUOTED}");
    for (args, content, code, words) in [
        ("validate -f input", HEAD, 0, "input: valid\n"),
        ("validate -f absent", "", 1, "error: cannot read absent"),
        ("validate", "", 2, "--filename"),
        (
            "validate -f input",
            &bad,
            3,
            "input:6:27: error: spec.scheduler.extraArgs[0].value is a number and must be a string\n  fix: quote it: \"2\"\n",
        ),
        ("plan -f input", &bad, 3, "input:6:27: error:"),
        ("plan -f input", HEAD, 1, "cannot read the kubeconfig"),
        ("--kubeconfig input --context prod status", "contexts: []", 1, "prod"),
        ("--context prod node status", "", 1, "takes no kubeconfig flags"),
    ] {
        let (exit, output) = run(args, content);
        assert!(exit == code && output.contains(words), "{args}: {exit} {output}");
    }
}

#[test]
fn json_holds_what_the_text_does() {
    let (code, output) = run("validate -o json -f input", &format!("{HEAD}{UNQUOTED}"));
    let result: Value = serde_json::from_str(&output).unwrap();
    let problem = &result["files"][0]["problems"][0];
    assert_eq!(
        json!([code, result["valid"], problem["line"], problem["severity"], problem["fix"]]),
        json!([3, false, 6, "error", "quote it: \"2\""])
    );
}

#[test]
fn colour_is_for_terminals_and_no_color_wins() {
    let has_colour =
        |variables| run_with(Path::new(PROGRAM), &["validate", "-f", "input"], "", variables).1.contains('\x1b');
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_colour(&[]) && !has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn as_a_plugin_its_help_says_kubectl() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-kubeturn");
    std::os::unix::fs::symlink(PROGRAM, &plugin).unwrap();
    assert!(run_with(&plugin, &["plan", "--help"], "", &[]).1.contains("Usage: kubectl kubeturn plan"));
}

#[test]
fn completions_offer_only_the_commands_for_people() {
    for shell in ["zsh", "fish", "powershell"] {
        let (code, script) = run(&format!("completions {shell}"), "");
        assert!(code == 0 && script.contains("detailed-exitcode") && !script.contains("relay"), "{shell}");
    }
    let ask = "COMP_WORDS=(kubeturn status --wa); COMP_CWORD=2; _kubeturn kubeturn --wa status; echo $COMPREPLY";
    let script = run("completions bash", "").1;
    assert_eq!(run_with(Path::new("/bin/bash"), &["input"], &format!("{script}\n{ask}"), &[]).1, "--watch\n");
}

#[test]
fn every_example_is_valid() {
    let whole = |block: String| match block.lines().next() {
        _ if block.contains("kind: ClusterConfig") => block,
        Some("spec:") => format!("{HEAD}{block}"),
        _ => format!("{HEAD}spec:\n  {}", block.replace('\n', "\n  ")),
    };
    let written = blocks().into_iter().filter(|(language, _)| language == "yaml").map(|(_, block)| whole(block));
    let examples: Vec<_> =
        files("config/examples").iter().map(|path| fs::read_to_string(path).unwrap()).chain(written).collect();
    assert!(examples.len() > 15);
    for example in examples {
        assert_eq!(run("validate -f input", &example), (0, "input: valid\n".into()), "{example}");
    }
}

#[test]
fn the_manuals_transcript_of_validate_is_what_it_prints() {
    let (_, block) = blocks().into_iter().find(|(_, block)| block.starts_with("$ cat input\n")).unwrap();
    let (file, printed) = block["$ cat input\n".len()..].split_once("$ kubeturn validate -f input\n").unwrap();
    assert_eq!(run("validate -f input", file).1, printed);
}

#[test]
fn every_kubeturn_command_in_the_manual_parses() {
    let mut count = 0;
    for (language, block) in blocks() {
        assert!(["sh", "console", "yaml", "yaml values", "text"].contains(&language.as_str()), "no test reads {block}");
        let lines =
            block.lines().filter_map(|line| if language == "sh" { Some(line) } else { line.strip_prefix("$ ") });
        for command in lines.flat_map(|line| line.split(" | ")) {
            let words = shlex::split(command.trim_end_matches('\\').split(" >").next().unwrap()).unwrap_or_default();
            let mut words =
                words.iter().map(String::as_str).skip_while(|word| ["kubectl", "sudo", "ssh"].contains(word));
            let is_ours = |word: &str| word == "kubeturn" || word.ends_with("/bin/kubeturn");
            if words.next().is_some_and(is_ours) || (command.starts_with("ssh") && words.any(is_ours)) {
                // Help comes only once all that stands before it has parsed, and nothing runs.
                let (code, output) =
                    run_with(Path::new(PROGRAM), &words.chain(["--help"]).collect::<Vec<_>>(), "", &[]);
                assert_eq!(code, 0, "{command}: {output}");
                count += 1;
            }
        }
    }
    assert!(count > 10);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, page) in pages() {
        for link in
            page.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut headings =
                text.lines().filter(|line| line.starts_with('#')).map(|line| anchor(line.trim_start_matches('#')));
            assert!(
                target.exists() && (section.is_empty() || headings.any(|own| own == section)),
                "{}: {link}",
                path.display()
            );
        }
    }
}
