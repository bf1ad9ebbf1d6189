//! Asks the API server what it would make of a patch of an addon's workload.

use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::DryRun;
use serde_json::{Value, json};

use crate::Error;
use crate::error::{Action, code, describe};

/// These follow a quote of the whole object.
const CAUSES: [&str; 3] = ["strict decoding error: ", "json: cannot unmarshal ", "quantities must match "];
const MOST_CHARACTERS: usize = 600;

/// `None` if the workload has changed since it was read.
pub(super) async fn ask(
    api: &Api<DynamicObject>,
    addon: Addon,
    attempt: u64,
    patch: &Value,
) -> Result<Option<DryRun>, Error> {
    // Otherwise a misspelt field would be dropped with a warning.
    let params = PatchParams::default().dry_run().validation_strict();
    let result = match api.patch(addon.name(), &params, &Patch::Merge(patch)).await {
        Err(error) if code(&error) == Some(409) => return Ok(None),
        Err(error) if matches!(code(&error), Some(400 | 403 | 422)) => Err(cause(&describe(&error))),
        answer => Ok(json!(answer.action(format!("try a patch of kube-system/{addon}"))?)),
    };
    Ok(Some(DryRun { attempt, result }))
}

fn cause(message: &str) -> String {
    let start = CAUSES.iter().find_map(|words| message.rfind(words)).unwrap_or(0);
    message[start..].chars().take(MOST_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::cause;

    #[test]
    fn a_refusal_does_not_quote_the_whole_workload() {
        let unknown = r#"strict decoding error: unknown field "spec.template.spec.afinity""#;
        assert_eq!(cause(&format!(r#" "" is invalid: patch: Invalid value: "map[spec:map[]]": {unknown}"#)), unknown);
        let invalid =
            r#"Deployment.apps "coredns" is invalid: spec.template.spec.tolerations[0].operator: Invalid value"#;
        assert_eq!(cause(invalid), invalid);
    }
}
