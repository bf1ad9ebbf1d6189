//! Chooses the container that speaks for a pod. Patches may give an addon's pods several.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

/// One that has failed, else one that does not run, else the first.
pub(super) fn telling(pod: &Pod) -> Option<&ContainerStatus> {
    let status = pod.status.as_ref()?;
    let main = || status.container_statuses.iter().flatten();
    let has_failed = |container: &&ContainerStatus| {
        let runs = [&container.state, &container.last_state].into_iter().flatten();
        runs.filter_map(|state| state.terminated.as_ref()).any(|ending| ending.exit_code != 0)
    };
    let is_idle = |container: &&ContainerStatus| container.state.as_ref().is_none_or(|state| state.running.is_none());
    // An init container has done its work once it is ready.
    let preparing = || status.init_container_statuses.iter().flatten().filter(|container| !container.ready);
    let is_held_up = |container: &&ContainerStatus| {
        container.state.as_ref().is_some_and(|state| state.waiting.as_ref().is_some_and(|it| it.message.is_some()))
    };
    let troubled = preparing().chain(main()).find(has_failed).or_else(|| preparing().chain(main()).find(is_held_up));
    troubled.or_else(|| main().find(is_idle)).or_else(|| main().next())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::telling;

    #[test]
    fn a_container_in_trouble_speaks_for_the_pod() {
        let (running, waiting) = (json!({"running": {}}), json!({"waiting": {}}));
        let (done, failed) = (json!({"terminated": {"exitCode": 0}}), json!({"terminated": {"exitCode": 1}}));
        let no_image = json!({"waiting": {"message": "cannot pull"}});
        let status = |name: &str, state: &Value| json!({"name": name, "state": state, "ready": *state == done});
        for (init, a, b, expected) in [
            (&done, &running, &running, "a"),
            (&done, &running, &failed, "b"),
            (&done, &running, &waiting, "b"),
            (&running, &waiting, &waiting, "a"),
            (&failed, &waiting, &waiting, "init"),
            (&no_image, &waiting, &waiting, "init"),
        ] {
            let all = json!({"initContainerStatuses": [status("init", init)], "containerStatuses": [status("a", a), status("b", b)]});
            let pod = serde_json::from_value(json!({"status": all})).unwrap();
            assert_eq!(telling(&pod).unwrap().name, expected, "{all}");
        }
    }
}
