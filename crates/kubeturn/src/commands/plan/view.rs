//! A plan as text.

use anstyle::Style;
use kubeturn_api::{DRIFTED, Diff, Difference, Plan, PlanGroup, UNREHEARSED};
use kubeturn_core::drift::UNSET;
use kubeturn_core::list;

use crate::output::{BAD, BOLD, GOOD, NOTE, coloured_diff, lines};

pub fn describe(plan: &Plan) -> String {
    let head = if plan.groups.is_empty() { format!("{}.\n", title(plan)) } else { format!("{}:\n\n", title(plan)) };
    let remarks = remarks(plan).into_iter().map(|(word, style, line)| format!("{style}{word}:{style:#} {line}"));
    let groups: String = plan.groups.iter().map(group).collect();
    head + &groups + &lines(calm(plan).map(String::from).into_iter().chain(remarks))
}

fn has_changes(plan: &Plan) -> bool {
    plan.groups.iter().any(|group| group.stage != DRIFTED)
}

pub(super) fn title(plan: &Plan) -> String {
    match plan.groups.len() {
        0 => format!("Revision {} would change nothing", plan.revision),
        _ if has_changes(plan) => format!("Revision {} would change", plan.revision),
        _ => format!("The cluster has drifted from revision {}", plan.revision),
    }
}

pub(super) fn calm(plan: &Plan) -> Option<&'static str> {
    (plan.outages.is_empty() && has_changes(plan)).then_some("No outage is expected.")
}

/// Each with the word that marks it.
pub(super) fn remarks(plan: &Plan) -> Vec<(&'static str, Style, &String)> {
    let kinds = [
        ("Outage", BAD, &plan.outages),
        ("Would wait", NOTE, &plan.obstacles),
        ("Warning", NOTE, &plan.warnings),
        ("Note", BOLD, &plan.notes),
    ];
    kinds.into_iter().flat_map(|(word, style, all)| all.iter().map(move |line| (word, style, line))).collect()
}

fn group(group: &PlanGroup) -> String {
    let mut body = vec![format!("{BOLD}{}{BOLD:#}{}", group.stage, nodes(group))];
    body.extend(group.changes.iter().map(|difference| {
        let (style, line) = change(difference);
        format!("  {style}{line}{style:#}")
    }));
    body.push(format!("  {}", sequel(group)));
    for diff in &group.diffs {
        body.push(String::new());
        body.extend(coloured_diff(&unified(diff)).lines().map(|line| format!("  {line}")));
    }
    lines(body) + "\n"
}

/// To follow the stage's name.
pub(super) fn nodes(group: &PlanGroup) -> String {
    match group.count as usize {
        0 => String::new(),
        count if count > group.nodes.len() => {
            format!(": {} and {} more", list(&group.nodes), count - group.nodes.len())
        }
        _ => format!(": {}", list(&group.nodes)),
    }
}

pub(super) fn sequel(group: &PlanGroup) -> String {
    let restarts = if group.restarts.is_empty() { "nothing".into() } else { list(&group.restarts) };
    match (group.stage.as_str(), group.count, group.drains) {
        (UNREHEARSED, ..) => "they gave no answer, so what changes there is not known".into(),
        (DRIFTED, ..) => "kubeturn retry or drift.policy: Correct puts it back".into(),
        (_, 0, _) => format!("restarts {restarts}"),
        (_, _, true) => format!("restarts {restarts}; each node is drained first"),
        (_, _, false) => format!("restarts {restarts}; no drain"),
    }
}

pub(super) fn change(Difference { field, expected, found, .. }: &Difference) -> (Style, String) {
    match (found.as_str(), expected.as_str()) {
        ("", "") => (Style::new(), field.clone()),
        (UNSET, new) => (GOOD, format!("+ {field}: {new}")),
        (old, UNSET) => (BAD, format!("- {field}: {old}")),
        (old, new) => (NOTE, format!("~ {field}: {old} -> {new}")),
    }
}

pub(super) fn unified(Diff { name, text }: &Diff) -> String {
    format!("--- {name}\n+++ {name}\n{text}")
}
