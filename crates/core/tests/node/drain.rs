use kubeturn_api::DrainSpec;
use kubeturn_core::drain::{Life, Owner, Pod};

#[test]
fn a_drain_follows_kubectls_rules() {
    let pod = |owner, life, has_empty_dir| Pod { owner, life, has_empty_dir, ..Pod::default() };
    let budget = Pod { refusal: Some("the budget web".into()), ..Pod::default() };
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
        (budget, &lax, true, false, Some("the budget web")),
    ] {
        assert_eq!((pod.must_leave(), pod.can_be_evicted(spec)), (must_leave, evicted), "{pod:?}");
        let actual = pod.obstacle(spec);
        assert_eq!(actual.is_some(), obstacle.is_some(), "{pod:?}");
        assert!(actual.unwrap_or_default().contains(obstacle.unwrap_or_default()), "{pod:?}");
    }
}
