//! Keeps the log of a node's last few orders, within the size that a `NodeState` allows.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{
    LoggedStep, MOST_ORDER_LOGS, MOST_OUTPUT_LINES, MOST_STEPS, OUTPUT_LINE_LIMIT, Order, OrderLog, Outcome, Report,
    Task, printable,
};

use crate::credential::{self, HIDDEN};
use crate::redact::Redactor;

pub fn begin(order: &Order, now: Timestamp) -> OrderLog {
    let first = LoggedStep { time: Time(now), outcome: Outcome::Working, message: "the agent has started".into() };
    let revision = if order.task == Task::Renew { String::new() } else { order.revision.clone() };
    OrderLog { attempt: order.attempt, task: order.task, revision, steps: vec![first], output: Vec::new() }
}

pub fn add(log: &mut OrderLog, report: &Report, now: Timestamp) {
    if log.steps.last().is_some_and(|last| (last.outcome, &last.message) == (report.outcome, &report.message)) {
        return;
    }
    log.steps.push(LoggedStep { time: Time(now), outcome: report.outcome, message: report.message.clone() });
    shorten(log);
    if !report.output.is_empty() {
        log.output.clone_from(&report.output);
    }
}

/// The first step stays, to show when the order began.
fn shorten(log: &mut OrderLog) {
    log.steps.drain(1..=log.steps.len().saturating_sub(MOST_STEPS));
}

/// Puts an order's log among those that the node has.
pub fn store(all: &mut Vec<OrderLog>, log: &OrderLog) {
    // Routine inspections would push out what a person looks for.
    let has_failed =
        log.steps.last().is_some_and(|last| !matches!(last.outcome, Outcome::Working | Outcome::Succeeded));
    if matches!(log.task, Task::Inspect | Task::Campaign) {
        all.retain(|known| known.task != log.task);
        if !has_failed {
            return;
        }
    }
    let mut log = log.clone();
    // A pod that was started again has missed the earlier steps.
    if let Some(earlier) = all.iter().find(|known| known.attempt == log.attempt) {
        let began = log.steps.first().map(|first| first.time.0.as_second());
        let missed = earlier.steps.iter().filter(|step| Some(step.time.0.as_second()) < began);
        log.steps.splice(..0, missed.cloned());
        shorten(&mut log);
    }
    all.retain(|known| known.attempt != log.attempt);
    all.push(log);
    all.drain(..all.len().saturating_sub(MOST_ORDER_LOGS));
}

/// The end of what a component wrote, without secrets.
pub fn last_lines(output: &str, redactor: &Redactor) -> Vec<String> {
    let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let show = |line: &&str| {
        // A kubelet logs the variables of any container that fails to start.
        let has_variables = line.contains("EnvVar{") || line.contains("\"env\":");
        // A component may log its flags, in quotes or as JSON.
        if has_variables || credential::is_in("", &line.replace("\":\"", "=").replace(['"', '\\'], "")) {
            return HIDDEN.into();
        }
        printable(&redactor.redact(line)).chars().take(OUTPUT_LINE_LIMIT).collect()
    };
    lines[lines.len().saturating_sub(MOST_OUTPUT_LINES)..].iter().map(show).collect()
}
