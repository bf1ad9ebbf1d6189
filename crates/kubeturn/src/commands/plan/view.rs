//! A plan as text.

use kubeturn_api::{DRIFTED, Difference, Plan, PlanGroup, UNREHEARSED};
use kubeturn_core::drift::UNSET;
use kubeturn_core::list;

use crate::output::{BAD, BOLD, GOOD, NOTE, lines};

pub fn describe(plan: &Plan) -> String {
    let has_changes = plan.groups.iter().any(|group| group.stage != DRIFTED);
    let head = match plan.groups.len() {
        0 => format!("Revision {} would change nothing.\n", plan.revision),
        _ if has_changes => format!("Revision {} would change:\n\n", plan.revision),
        _ => format!("The cluster has drifted from revision {}:\n\n", plan.revision),
    };
    let marked = |word: &'static str, style| move |line: &String| format!("{style}{word}:{style:#} {line}");
    let remarks = plan.outages.iter().map(marked("Outage", BAD));
    let remarks = remarks
        .chain(plan.obstacles.iter().map(marked("Would wait", NOTE)))
        .chain(plan.notes.iter().map(marked("Note", BOLD)));
    let calm = (plan.outages.is_empty() && has_changes).then(|| "No outage is expected.".into());
    head + &plan.groups.iter().map(group).collect::<String>() + &lines(calm.into_iter().chain(remarks))
}

fn group(group: &PlanGroup) -> String {
    let nodes = match group.count as usize {
        0 => String::new(),
        count if count > group.nodes.len() => {
            format!(": {} and {} more", list(&group.nodes), count - group.nodes.len())
        }
        _ => format!(": {}", list(&group.nodes)),
    };
    let restarts = if group.restarts.is_empty() { "nothing".into() } else { list(&group.restarts) };
    let drain = match (group.count, group.drains) {
        (0, _) => "",
        (_, true) => "; each node is drained first",
        (_, false) => "; no drain",
    };
    let head = format!("{BOLD}{}{BOLD:#}{nodes}", group.stage);
    if group.stage == UNREHEARSED {
        return format!("{head}\n  they gave no answer, so what changes there is not known\n\n");
    }
    let sequel = match group.stage.as_str() {
        DRIFTED => "  kubeturn retry or drift.policy: Correct puts it back\n".into(),
        _ => format!("  restarts {restarts}{drain}\n"),
    };
    lines([head].into_iter().chain(group.changes.iter().map(change)).chain([sequel]))
}

fn change(Difference { field, expected, found, .. }: &Difference) -> String {
    match (found.as_str(), expected.as_str()) {
        ("", "") => format!("  {field}"),
        (UNSET, new) => format!("  {GOOD}+ {field}: {new}{GOOD:#}"),
        (old, UNSET) => format!("  {BAD}- {field}: {old}{BAD:#}"),
        (old, new) => format!("  {NOTE}~ {field}: {old} -> {new}{NOTE:#}"),
    }
}
