//! Finds a component's own words for why it stopped.

use kubeturn_api::one_line;
use serde_json::Value;

use crate::text;

const QUOTE_LIMIT: usize = 700;

/// The most telling line of a process's output, which is rarely the last: usage text and stack traces follow it.
pub fn last_error(output: &str) -> Option<String> {
    let lines: Vec<_> =
        entries(output).iter().map(|entry| readable(entry)).filter(|(_, line)| !line.is_empty()).collect();
    let worst = lines.iter().map(|(severity, _)| *severity).max()?;
    let (_, line) = lines.into_iter().rfind(|(severity, _)| *severity == worst)?;
    Some(one_line(&line).chars().take(QUOTE_LIMIT).collect())
}

/// The same for a process that is still running, whose ordinary lines explain nothing.
pub fn last_complaint(output: &str) -> Option<String> {
    last_error(output).filter(|_| entries(output).iter().any(|entry| readable(entry).0 > Severity::Info))
}

/// The same for a container's log.
pub fn last_error_in_container_log(log: &str) -> Option<String> {
    last_error(&output_in_container_log(log))
}

/// What the process wrote. In the log, each line starts with a time, a stream and a tag, or is Docker's JSON.
pub fn output_in_container_log(log: &str) -> String {
    let mut output = String::new();
    for line in log.lines() {
        if let Ok(entry) = serde_json::from_str::<Value>(line) {
            output.push_str(text(&entry["log"]));
        } else if let Some(words) = line.splitn(4, ' ').nth(3) {
            output.extend([words, "\n"]);
        }
    }
    output
}

/// Whether a component's own words say that a file or a program is not there.
pub fn lacks_a_file(words: &str) -> bool {
    let signs = ["no such file or directory", "does not exist", "did not exist", "executable file not found"];
    signs.iter().any(|sign| words.contains(sign))
}

/// The lines, with those joined over which klog spreads one value: `err=<`, indented text, then ` >`.
fn entries(output: &str) -> Vec<String> {
    let mut entries = Vec::new();
    let mut lines = output.lines();
    while let Some(line) = lines.next() {
        entries.push(match line.strip_suffix("=<") {
            Some(start) => {
                let value: Vec<_> = lines.by_ref().take_while(|line| line.starts_with('\t')).map(str::trim).collect();
                format!("{start}={}", value.join(" "))
            }
            None => line.into(),
        });
    }
    entries
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Info,
    Error,
    Fatal,
}

fn readable(line: &str) -> (Severity, String) {
    if let Ok(entry @ Value::Object(_)) = serde_json::from_str::<Value>(line) {
        let cause = entry["error"].as_str().or(entry["err"].as_str());
        let severity = match text(&entry["level"]) {
            "fatal" | "panic" => Severity::Fatal,
            _ if entry["msg"] == "command failed" => Severity::Fatal,
            level if level == "error" || cause.is_some() => Severity::Error,
            _ => Severity::Info,
        };
        let message = text(&entry["msg"]);
        return (severity, cause.map_or_else(|| message.into(), |cause| format!("{message}: {cause}")));
    }
    // klog's header: a level, the date, and so on up to a bracket.
    let has_date = line.get(1..5).is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()));
    if let Some((_, message)) = line.split_once("] ").filter(|_| has_date) {
        let severity = match line.as_bytes()[0] {
            b'F' => Severity::Fatal,
            b'E' if message.contains("command failed") => Severity::Fatal,
            b'E' => Severity::Error,
            _ => Severity::Info,
        };
        let message = message.trim_start_matches("\"command failed\" err=");
        // Go quotes a string much as JSON does.
        return (severity, serde_json::from_str(message).unwrap_or_else(|_| message.into()));
    }
    let fatal = ["Error: ", "error: ", "panic: ", "fatal error: ", "flag provided but not defined", "invalid "];
    (
        if fatal.iter().any(|start| line.starts_with(start)) { Severity::Fatal } else { Severity::Info },
        line.trim().into(),
    )
}

/// The flag that an error line calls unknown.
pub fn unknown_flag(error: &str) -> Option<&str> {
    let (_, rest) = error.split_once("unknown flag: ").or_else(|| error.split_once("not defined: "))?;
    rest.trim_start_matches('-').split([' ', '"']).next()
}

/// The flag in a program's `--help` that was most likely meant.
pub fn nearest_flag<'a>(wrong: &str, help: &'a str) -> Option<&'a str> {
    let flags =
        help.lines().filter_map(|line| line.split_whitespace().take(2).find_map(|word| word.strip_prefix("--")));
    nearest(wrong, flags.filter_map(|flag| flag.split(['=', '[', ',']).next()))
}

pub fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    nearest_names(wrong, names).first().copied()
}

/// Nearest first, whatever their case. Leaves out any for which more than about half of the name would have to change.
pub fn nearest_names<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (lower, most) = (wrong.to_lowercase(), wrong.len().div_ceil(2));
    let mut near: Vec<_> =
        names.filter_map(|name| Some((distance(&lower, &name.to_lowercase(), most)?, name))).collect();
    near.sort_unstable();
    near.into_iter().map(|(_, name)| name).collect()
}

/// The edits between two names, unless there are more than `most`.
pub fn distance(a: &str, b: &str, most: usize) -> Option<usize> {
    // Counting takes time and memory for each pair of letters, so lengths that are far apart settle it first.
    let may_be_near = a.chars().count().abs_diff(b.chars().count()) <= most;
    may_be_near.then(|| strsim::damerau_levenshtein(a, b)).filter(|edits| *edits <= most)
}

/// The paths that a strict decoder's complaint calls unknown.
pub fn unknown_fields(log: &str) -> Vec<String> {
    let rests = log.split("unknown field ").skip(1).map(|rest| rest.trim_start_matches(['\\', '"']));
    rests.filter_map(|rest| Some(rest.split(['\\', '"']).next()?.to_owned())).collect()
}
