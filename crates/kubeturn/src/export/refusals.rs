//! Makes sure that `kubeturn validate` takes an export, although its guards judge each setting as a change.

use kubeturn_api::{AcceptedRisk, ClusterConfigSpec, Component, flag_name};
use kubeturn_core::document::tree;
use kubeturn_core::guards::Finding;
use kubeturn_core::kubelet::flags;
use kubeturn_core::text;
use serde_json::{Value, json};

use super::{Notes, entries, freeze, left_out};
use crate::input::{Severity, guards};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// It has the setting already, so a waiver lets nothing new through.
    Cluster,
    /// It may be meant for another cluster, so only a person waives a guard.
    File,
}

/// One setting can hide the fault of another.
const MOST_ROUNDS: usize = 10;

/// Waives or leaves out whatever a guard would refuse, with a note for each.
pub(super) fn settle(spec: &mut Value, config: &Value, source: Source, notes: &mut Notes) -> Result<(), String> {
    for _ in 0..MOST_ROUNDS {
        let settings = freeze(spec, config)?.settings;
        let typed: ClusterConfigSpec = serde_json::from_value(spec.clone()).map_err(|error| error.to_string())?;
        let mut verdicts = guards::check(&typed, &settings);
        verdicts.retain(|verdict| verdict.severity == Severity::Error);
        let before = spec.clone();
        for verdict in &verdicts {
            let Some(finding) = &verdict.finding else { continue };
            let waiver = finding.guard.map(|guard| AcceptedRisk { guard, field: finding.field.clone() });
            let Finding { field, problem, .. } = finding;
            if let (Source::Cluster, Some(waiver)) = (source, &waiver) {
                if !kubeturn_core::items(&spec["acceptRisks"]).contains(&json!(waiver)) {
                    entries::append(&mut spec["acceptRisks"], [json!(waiver)]);
                }
                notes
                    .add(format!("acceptRisks has {waiver}, since the cluster runs a setting that this guard refuses"));
                continue;
            }
            let layer = match verdict.layer {
                Some(index) => &mut spec["overrides"][index],
                None => &mut *spec,
            };
            if remove(layer, field) {
                let advice = waiver.map(|waiver| format!(". To have it anyway, add it with {waiver} in acceptRisks"));
                notes.add(left_out(field, &format!("it {problem}{}", advice.unwrap_or_default())));
            }
        }
        if *spec == before {
            for verdict in verdicts {
                notes.add(format!("kubeturn validate will refuse this: {}", verdict.message));
            }
            break;
        }
    }
    Ok(())
}

/// Takes the flag, variable, volume or kubelet field that a guard names out of a spec or an override.
fn remove(layer: &mut Value, field: &str) -> bool {
    let before = layer.clone();
    for component in Component::ALL.into_iter().chain([Component::Kubelet]) {
        let Some(name) = field.strip_prefix(&format!("{}.", component.section())) else { continue };
        let pointer = format!("/{}", component.section().replace('.', "/"));
        let Some(Value::Object(section)) = layer.pointer_mut(&pointer) else { continue };
        let sets_it = |entry: &Value| {
            let own = text(&entry["name"]);
            let flag = flag_name(own);
            let its_field = flags::field(&flag).filter(|_| component == Component::Kubelet);
            own == name || flag == name || its_field.is_some_and(|its| name.starts_with(&format!("config.{its}")))
        };
        for list in ["extraArgs", "extraEnvs", "extraVolumes"] {
            if let Some(Value::Array(entries)) = section.get_mut(list) {
                entries.retain(|entry| !sets_it(entry));
            }
        }
        if let Some(Value::Object(config)) = section.get_mut("config") {
            let paths: Vec<_> = tree::leaves(config).into_iter().map(|(path, _)| path).collect();
            for path in paths.iter().filter(|path| name.strip_prefix("config.") == Some(&path.join("."))) {
                tree::set(config, path, None);
            }
        }
        section.retain(|_, value| *value != json!([]) && *value != json!({}));
    }
    *layer != before
}
