use std::collections::BTreeSet;
use std::time::Duration;

use kubeturn_api::{AcceptedRisk, Guard};
use kubeturn_core::proofs::testimony::{Circumstances, has_ended, judge};
use kubeturn_core::proofs::trial::{Limits, Trial};
use kubeturn_core::proofs::{Proof, Verdict};
use serde_json::{Value, json};

const LIMITS: Limits = Limits { patience: Duration::from_secs(45), deadline: Duration::from_mins(5) };

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn all() -> BTreeSet<Proof> {
    Proof::IN_REHEARSAL.into_iter().chain(Proof::ON_THE_NODE).collect()
}

fn bound(status: Value) -> Value {
    let mut pod = json!({"spec": {"nodeName": "w1"}});
    pod["status"] = status;
    pod
}

fn container(state: &Value) -> Value {
    bound(json!({"containerStatuses": [{"state": state}]}))
}

fn verdict(proof: Proof, pod: &Value) -> Verdict {
    judge(proof, pod, Circumstances { may_lack_room: false })
}

#[test]
fn a_waiver_covers_one_proof_and_never_the_confirmation() {
    for proof in all() {
        let risks = [AcceptedRisk { guard: Guard::Proof, field: proof.name().into() }];
        let waived: Vec<_> = all().into_iter().filter(|other| other.is_waived(&risks)).collect();
        let can_be = proof != Proof::Confirmation;
        assert_eq!(waived, Vec::from_iter(can_be.then_some(proof)));
        assert_eq!(proof.complaint("why", "Changed: it").contains(&risks[0].to_string()), can_be);
    }
}

#[test]
fn the_manual_lists_every_proof() {
    let page = include_str!("../../../../docs/proofs.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(rows.collect::<BTreeSet<_>>(), all().into_iter().map(Proof::name).collect());
}

#[test]
fn only_a_witness_that_ran_to_its_end_confirms() {
    let said =
        |message: &str| container(&json!({"terminated": {"exitCode": 0, "reason": "Completed", "message": message}}));
    assert_eq!(verdict(Proof::Confirmation, &said("{}")), Verdict::Passed);
    for pod in [
        Value::Null,
        bound(json!({})),
        container(&json!({"waiting": {"reason": "ContainerCreating"}})),
        container(&json!({"running": {}})),
        said(""),
        said(r#"{"confirmation": "401"}"#),
        bound(json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"})),
    ] {
        assert_ne!(verdict(Proof::Confirmation, &pod), Verdict::Passed, "{pod}");
    }
    let pod = said(r#"{"dns": "no answer"}"#);
    assert!(has_ended(&pod));
    assert_eq!(verdict(Proof::Dns, &pod), Verdict::Failed("no answer".into()));
    assert_eq!([Proof::Pods, Proof::ApiAccess].map(|proof| verdict(proof, &pod)), [Verdict::Passed, Verdict::Passed]);
}

#[test]
fn only_a_lack_of_room_can_be_excused() {
    let refused = |reason| bound(json!({"phase": "Failed", "reason": reason, "message": "no"}));
    let excused = |reason| judge(Proof::Pods, &refused(reason), Circumstances { may_lack_room: true });
    let failed = Verdict::Failed("the kubelet turned it away: no".into());
    assert_eq!(verdict(Proof::Pods, &refused("OutOfpods")), failed);
    assert_eq!([excused("OutOfpods"), excused("SysctlForbidden")], [Verdict::Passed, failed]);
}

#[test]
fn a_pod_that_is_starting_does_not_count_against_what_it_has_yet_to_try() {
    let pod = container(&json!({"waiting": {"reason": "ContainerCreating"}}));
    assert!(matches!(verdict(Proof::Pods, &pod), Verdict::Failed(_)));
    assert!(matches!(verdict(Proof::Dns, &pod), Verdict::Waiting(_)));
}

#[test]
fn only_what_was_tried_and_did_not_pass_is_broken_already() {
    let unplaced = json!({"spec": {}, "status": {}});
    let mut trial = Trial::new([Proof::Scheduling, Proof::Dns, Proof::Logs]);
    for proof in [Proof::Scheduling, Proof::Dns] {
        trial.note(proof, verdict(proof, &unplaced), at(1));
    }
    assert_eq!(trial.broken().into_keys().collect::<Vec<_>>(), [Proof::Scheduling]);
}

#[test]
fn a_failure_that_lasts_ends_the_trial_and_a_wait_gets_the_deadline() {
    let mut trial = Trial::new([Proof::Confirmation, Proof::Dns, Proof::Logs]);
    trial.note(Proof::Logs, Verdict::Failed("starting".into()), at(0));
    trial.note(Proof::Logs, Verdict::Passed, at(2));
    trial.note(Proof::Confirmation, Verdict::Waiting("no leader".into()), at(2));
    assert_eq!(trial.lost(at(299), LIMITS), None);
    assert_eq!(trial.lost(at(300), LIMITS), Some((Proof::Confirmation, "no leader")));

    trial.note(Proof::Dns, Verdict::Failed("no answer".into()), at(10));
    assert_eq!(trial.lost(at(54), LIMITS), None);
    // Its next witness may yet pass.
    trial.note(Proof::Dns, Verdict::Waiting("running".into()), at(54));
    assert_eq!(trial.lost(at(56), LIMITS), None);
    trial.note(Proof::Dns, Verdict::Failed("no answer".into()), at(60));
    assert_eq!(trial.lost(at(60), LIMITS), Some((Proof::Dns, "no answer")));
    assert!(!trial.is_over(at(60), LIMITS) && trial.is_over(at(300), LIMITS));
}
