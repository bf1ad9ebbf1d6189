//! A static pod's manifest, kept untyped so that unknown fields stay.
//!
//! A manifest is a set of [`Slot`]s: a flag, a volume, a field. kubeturn changes slots, never whole files, and
//! records what each held before. [`plan`] takes the earlier changes back and makes the new ones, so going from A
//! to B ends where going straight to B does.

pub mod carry;
mod conceal;
mod flags;
mod patch;
mod plan;
mod runtime;
mod slot;
mod variables;

use kubeturn_api::{Component, Version};
use serde_json::Value;

pub use patch::PatchError;
pub(crate) use patch::patched;
pub use plan::{Original, Owned, Plan, Renders, plan, secret_variables, with_patches};
pub(crate) use plan::{give_back, plan_from};
pub use runtime::{Mount, Probe};
pub use slot::{Slot, Step};
pub use variables::EXPANSION_LIMIT;

use crate::{items, text, yaml};

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub component: Component,
    pub pod: Value,
}

impl Manifest {
    pub fn parse(component: Component, text: &str) -> Result<Self, String> {
        Self::new(component, yaml::parse(text).map_err(|error| error.to_string())?)
    }

    pub fn new(component: Component, pod: Value) -> Result<Self, String> {
        let manifest = Self { component, pod };
        if !manifest.container().is_object() {
            return Err(format!("the pod has no container named {component}"));
        }
        Ok(manifest)
    }

    pub fn container(&self) -> &Value {
        let containers = items(&self.pod["spec"]["containers"]);
        containers.iter().find(|container| container["name"] == self.component.name()).unwrap_or(&Value::Null)
    }

    pub fn container_mut(&mut self) -> Option<&mut Value> {
        let name = self.component.name();
        self.pod.pointer_mut("/spec/containers")?.as_array_mut()?.iter_mut().find(|container| container["name"] == name)
    }

    pub fn image(&self) -> &str {
        text(&self.container()["image"])
    }

    /// `None` if the image's tag is no version.
    pub fn version(&self) -> Option<Version> {
        Version::of_image(self.image())
    }

    /// The spec's name for one of this component's flags or other fields.
    pub fn field(&self, name: &str) -> String {
        format!("{}.{name}", self.component.section())
    }
}

/// The field that identifies an element of a Pod's list, as in a strategic merge. Other lists are single values.
pub fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "ports" => Some("containerPort"),
        "hostAliases" => Some("ip"),
        _ => None,
    }
}
