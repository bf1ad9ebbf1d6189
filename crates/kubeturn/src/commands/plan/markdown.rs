//! A plan as a comment for a pull request. Whatever a spec or a node says stays text there.

use kubeturn_api::{Plan, PlanGroup};

use super::view;
use crate::output::lines;

pub(super) fn describe(plan: &Plan) -> String {
    let mut blocks = vec![format!("### {}\n", escaped(&view::title(plan)))];
    blocks.extend(plan.groups.iter().flat_map(group));
    let remarks = view::remarks(plan).into_iter().map(|(word, _, line)| format!("- **{word}:** {}", escaped(line)));
    blocks.push(lines(remarks));
    if !plan.groups.is_empty() {
        let verdict = ["The rehearsal passed, and nothing was changed."].into_iter().chain(view::calm(plan));
        blocks.push(verdict.collect::<Vec<_>>().join(" ") + "\n");
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

pub(super) fn refusal(reason: &str, message: &str) -> String {
    let message = anstream::adapter::strip_str(message).to_string();
    format!(
        "### The change would be stopped ({})\n\n{}\nNothing was changed.\n",
        escaped(reason),
        fenced("text", &message)
    )
}

fn group(group: &PlanGroup) -> Vec<String> {
    let head = format!("**{}**{}", escaped(&group.stage), escaped(&view::nodes(group)));
    let mut blocks = vec![format!("{head} ({})\n", escaped(&view::sequel(group)))];
    if !group.changes.is_empty() {
        blocks.push(fenced("diff", &lines(group.changes.iter().map(|change| view::change(change).1))));
    }
    blocks.extend(group.diffs.iter().map(|diff| fenced("diff", &view::unified(diff))));
    blocks
}

/// The fence is longer than any run of backticks inside it.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", text.trim_end_matches('\n'))
}

fn escaped(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>|~&$".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
