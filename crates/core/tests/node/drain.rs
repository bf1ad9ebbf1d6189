use kubeturn_api::DrainSpec;
use kubeturn_core::drain::{Life, Owner, Pod, Refusal, lasting_obstacle};

#[test]
fn a_drain_follows_kubectls_rules() {
    let pod = |owner, life, has_empty_dir| Pod { owner, life, has_empty_dir, ..Pod::default() };
    let budget = Pod { refusal: Some(Refusal::NotYet("the budget web".into())), ..Pod::default() };
    let failed = Pod { refusal: Some(Refusal::Failed("more than one budget".into())), ..Pod::default() };
    let needed = Pod { last_of_webhook: Some("policy".into()), ..pod(Owner::Nobody, Life::Running, true) };
    let strict = DrainSpec::default();
    let force = DrainSpec { force: true, ..strict.clone() };
    let lax = DrainSpec { delete_empty_dir_data: true, ..force.clone() };
    for (pod, spec, must_leave, evicted, obstacle) in [
        (Pod::default(), &strict, true, true, None),
        (pod(Owner::DaemonSet, Life::Running, true), &lax, false, false, None),
        (pod(Owner::Kubelet, Life::Running, true), &strict, false, false, None),
        (pod(Owner::Kubeturn, Life::Running, true), &strict, false, false, None),
        (pod(Owner::Nobody, Life::Finished, true), &strict, false, false, None),
        (pod(Owner::Nobody, Life::Terminating, true), &strict, true, false, None),
        (pod(Owner::Nobody, Life::Running, false), &strict, true, false, Some("rollout.drain.force")),
        (pod(Owner::Nobody, Life::Running, true), &force, true, false, Some("rollout.drain.deleteEmptyDirData")),
        (pod(Owner::Nobody, Life::Running, true), &lax, true, true, None),
        (budget.clone(), &lax, true, true, Some("the budget web")),
        (Pod { has_empty_dir: true, ..budget }, &strict, true, false, Some("rollout.drain.deleteEmptyDirData")),
        (failed, &lax, true, false, Some("more than one budget")),
        (needed, &strict, false, false, None),
    ] {
        assert_eq!((pod.must_leave(), pod.can_be_evicted(spec)), (must_leave, evicted), "{pod:?}");
        let actual = pod.obstacle(spec);
        assert_eq!(actual.is_some(), obstacle.is_some(), "{pod:?}");
        let spares_the_cordon = lasting_obstacle(std::slice::from_ref(&pod), spec).is_some();
        assert_eq!(spares_the_cordon, obstacle.is_some() && !evicted, "{pod:?}");
        assert!(actual.unwrap_or_default().contains(obstacle.unwrap_or_default()), "{pod:?}");
    }
}
