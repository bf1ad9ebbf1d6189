//! Gives the spec's patches one spelling, and checks what can be checked without the object that they are for.

use kubeturn_api::{Patch, PatchType, Settings};
use serde_json::Value;

use crate::addons::{self, Addon};
use crate::limits::{self, SIZE_LIMIT};
use crate::yaml;

/// `kind` is that of the patched object, and `bytes` the size of all patches so far. The error starts with the field.
pub(super) fn tidy(patches: &mut [Patch], kind: &str, bytes: &mut usize) -> Result<(), String> {
    for (index, patch) in patches.iter_mut().enumerate() {
        if let Value::String(text) = &patch.patch {
            patch.patch = yaml::parse(text).map_err(|error| format!("patches[{index}] is {error}"))?;
        }
        limits::check_shape(&patch.patch, limits::ENTRY_LIMIT).map_err(|why| format!("patches[{index}] {why}"))?;
        *bytes += patch.patch.to_string().len();
        if *bytes > SIZE_LIMIT {
            return Err(format!("patches[{index}] brings all patches to {bytes} bytes; the limit is {SIZE_LIMIT}"));
        }
        if patch.kind == PatchType::Json {
            serde_json::from_value::<json_patch::Patch>(patch.patch.clone())
                .map_err(|error| format!("patches[{index}] is not a list of JSON patch operations: {error}"))?;
        } else if !patch.patch.is_object() {
            return Err(format!("patches[{index}] must be part of a {kind}; a list of operations needs type: json"));
        }
    }
    Ok(())
}

pub(super) fn tidy_for_addons(settings: &mut Settings, bytes: &mut usize) -> Result<(), String> {
    for (addon, patches) in
        [(Addon::KubeProxy, &mut settings.kube_proxy.patches), (Addon::CoreDns, &mut settings.core_dns.patches)]
    {
        tidy(patches, addon.kind(), bytes).map_err(|why| format!("{}.{why}", addon.section()))?;
        addons::patches::check(addon, patches)?;
    }
    Ok(())
}
