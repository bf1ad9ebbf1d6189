//! What the API server makes of a workload's pod template: a sample of its defaults, and its check for unknown fields.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::AddonObjects;

pub(super) fn fill_in_defaults(workload: &mut Value) {
    let containers = workload.pointer_mut("/spec/template/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
        container.entry("resources").or_insert(json!({}));
        if let Some(Value::Object(probe)) = container.get_mut("livenessProbe") {
            probe.entry("timeoutSeconds").or_insert(1.into());
        }
    }
}

impl AddonObjects {
    pub(crate) fn dry_run(&self, patch: &Value) -> Result<Value, String> {
        let mut workload = self.workload.clone();
        json_patch::merge(&mut workload, patch);
        fill_in_defaults(&mut workload);
        let spec = &workload["spec"]["template"]["spec"];
        let known = json!(serde_json::from_value::<PodSpec>(spec.clone()).map_err(|error| error.to_string())?);
        match spec.as_object().into_iter().flatten().find(|(key, _)| known.get(key).is_none()) {
            Some((key, _)) => Err(format!("strict decoding error: unknown field \"spec.template.spec.{key}\"")),
            None => Ok(workload),
        }
    }
}
