//! What a node keeps of its orders, for `kubeturn logs`.

use jiff::Timestamp;
use kubeturn_api::{MOST_ORDER_LOGS, MOST_OUTPUT_LINES, MOST_STEPS, Order, OrderLog, Outcome, Report, Task};
use kubeturn_core::order_log::{add, begin, last_lines, store};
use kubeturn_core::redact::Redactor;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn log(attempt: u64, task: Task, began: i64, outcome: Outcome) -> OrderLog {
    let order = serde_json::from_str(include_str!("../../../../tests/released/307a6ad/order/apply.json")).unwrap();
    let mut log = begin(&Order { attempt, task, ..order }, at(began));
    add(&mut log, &Report::new(attempt, outcome, "a step"), at(began + 1));
    log
}

#[test]
fn a_log_keeps_its_first_step_and_its_last_ones() {
    let mut log = log(1, Task::Apply, 0, Outcome::Working);
    for step in 0..100 {
        add(&mut log, &Report::new(1, Outcome::Working, &(step / 2).to_string()), at(step));
    }
    let messages: Vec<_> = log.steps.iter().map(|step| step.message.as_str()).collect();
    assert_eq!(
        (messages.len(), messages[0], &messages[MOST_STEPS - 2..]),
        (MOST_STEPS, "the agent has started", &["48", "49"][..])
    );
}

#[test]
fn inspections_never_push_out_a_change() {
    let mut all = Vec::new();
    for attempt in 1..=6 {
        store(&mut all, &log(attempt, Task::Apply, 0, Outcome::RolledBack));
    }
    let attempts = |all: &[OrderLog]| all.iter().map(|log| log.attempt).collect::<Vec<_>>();
    assert_eq!((all.len(), attempts(&all)), (MOST_ORDER_LOGS, vec![3, 4, 5, 6]));
    for attempt in 7..20 {
        store(&mut all, &log(attempt, Task::Inspect, 0, Outcome::HostUnfit));
    }
    assert_eq!(attempts(&all), [4, 5, 6, 19]);
    store(&mut all, &log(20, Task::Inspect, 0, Outcome::Succeeded));
    assert_eq!(attempts(&all), [4, 5, 6]);
}

#[test]
fn a_pod_that_starts_again_adds_to_the_log_once() {
    let mut all = Vec::new();
    for began in [0, 0, 60, 60] {
        store(&mut all, &log(1, Task::Apply, began, Outcome::Working));
    }
    assert_eq!((all.len(), all[0].steps.len()), (1, 4));
}

#[test]
fn the_last_lines_hold_no_secret() {
    let mut redactor = Redactor::default();
    redactor.add(b"swordfish,admin");
    let end = "cannot parse swordfish\nFLAG: --db-password=\"hunter2\"\n{\"token\":\"hunter2\"}\n\n\x1b[2J\tend\n";
    let lines = last_lines(&("noise\n".repeat(50) + end), &redactor);
    assert_eq!(last_lines("Env:[]EnvVar{EnvVar{Name:X,Value:sesame}}", &redactor), ["***"]);
    assert_eq!(lines[MOST_OUTPUT_LINES - 4..], ["cannot parse ***", "***", "***", "\u{fffd}[2J\tend"]);
}
