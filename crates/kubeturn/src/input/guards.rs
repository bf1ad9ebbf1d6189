//! Runs the guards against a node as kubeadm makes it, which stands in for the cluster's own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use kubeturn_api::{AcceptedRisk, ClusterConfigSpec, Component, ComponentSpec, Guard, KubeletSpec, Settings, locked};
use serde_json::{Value, json};

use super::Severity;
use crate::stock::{self, Stock};
use kubeturn_core::file_checks::unknown_field;
use kubeturn_core::guards::{self, Facts, Finding};
use kubeturn_core::kubelet::flags::Flag;
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::manifest::{self, Manifest, PatchError, Renders};
use kubeturn_core::overrides::Matched;

/// These compare with what a node has now, which may well differ from kubeadm's defaults.
const NEED_THE_NODE: [Guard; 3] = [Guard::ServiceAccountTokens, Guard::Encryption, Guard::NextBoot];

pub(crate) struct Verdict {
    pub severity: Severity,
    /// The position of the override that it is about.
    pub layer: Option<usize>,
    /// `None` for a patch that does not fit.
    pub finding: Option<Finding>,
    /// Starts with the field.
    pub message: String,
}

pub(crate) fn check(spec: &ClusterConfigSpec, settings: &Settings) -> Vec<Verdict> {
    let mut all = layer(&Matched::default().resolve(settings), &spec.accept_risks, &NEED_THE_NODE);
    let shared: BTreeSet<_> = all.iter().map(|verdict| verdict.message.clone()).collect();
    for (index, entry) in settings.overrides.iter().enumerate() {
        let matched = Matched::only(index);
        let risks: Vec<_> = spec.accept_risks.iter().cloned().chain(matched.implied_risks(settings)).collect();
        // An override may name its node's address, which is not known here.
        let unsure = [&NEED_THE_NODE[..], &[Guard::Unreachable]].concat();
        let mut resolved = matched.resolve(settings);
        // What the override leaves alone has been judged.
        resolved.control_plane.retain(|component, _| entry.settings.control_plane.contains_key(component));
        if entry.settings.kubelet.is_empty() {
            resolved.kubelet = KubeletSpec::default();
        }
        let position = spec.overrides.iter().position(|written| written.name == entry.name);
        for verdict in layer(&resolved, &risks, &unsure).into_iter().filter(|own| !shared.contains(&own.message)) {
            let message = format!("overrides[{}].{}", entry.name, verdict.message);
            all.push(Verdict { layer: position, message, ..verdict });
        }
    }
    all.extend(inline_files(spec));
    all
}

fn layer(settings: &Settings, risks: &[AcceptedRisk], unsure: &[Guard]) -> Vec<Verdict> {
    let (mut findings, mut verdicts) = (kubelet(settings), Vec::new());
    let about_a_patch = |severity, message| Verdict { severity, layer: None, finding: None, message };
    for (component, section) in &settings.control_plane {
        let named = locked_names(*component, section);
        match static_pod(*component, section) {
            _ if !named.is_empty() => findings.extend(named),
            Ok(found) => findings.extend(found),
            Err(PatchError::TooLarge(why)) => verdicts.push(about_a_patch(Severity::Error, why)),
            Err(PatchError::Misfit(why)) => {
                verdicts.push(about_a_patch(Severity::Warning, format!("{why}, on a pod as kubeadm writes it")));
            }
        }
    }
    for finding in findings.into_iter().filter(|finding| !finding.is_waived(risks)) {
        let is_unsure = finding.guard.is_some_and(|guard| unsure.contains(&guard));
        let severity = if is_unsure { Severity::Warning } else { Severity::Error };
        verdicts.push(Verdict { severity, layer: None, message: finding.to_string(), finding: Some(finding) });
    }
    verdicts
}

fn inline_files(spec: &ClusterConfigSpec) -> Vec<Verdict> {
    let overrides = spec.overrides.iter().enumerate();
    let overrides = overrides.map(|(index, entry)| (Some(index), format!("overrides[{}].", entry.name), entry.layer()));
    let mut verdicts = Vec::new();
    for (layer, prefix, sections) in std::iter::once((None, String::new(), spec.clone())).chain(overrides) {
        for component in Component::ALL {
            let files = sections.component(component).files;
            let findings = files.iter().filter_map(|file| unknown_field(component, &file.name, file.content.as_ref()?));
            for finding in findings.filter(|finding| !finding.is_waived(&spec.accept_risks)) {
                let message = format!("{prefix}{finding}");
                verdicts.push(Verdict { severity: Severity::Error, layer, finding: Some(finding), message });
            }
        }
    }
    verdicts
}

/// The schema refuses these whatever their value.
fn locked_names(component: Component, section: &ComponentSpec) -> Vec<Finding> {
    let flags = section.extra_args.iter().map(|arg| &arg.name).chain(&section.remove_args);
    let flags = flags.filter_map(|name| Some((name, locked::refusal_of(component, name)?)));
    let variables = section.extra_envs.iter().filter(|_| component == Component::Etcd).filter_map(|env| {
        let flag = env.name.strip_prefix("ETCD_")?.to_lowercase().replace('_', "-");
        Some((&env.name, locked::refusal_of(component, &flag)?))
    });
    let volumes = section.extra_volumes.iter().filter(|volume| locked::VOLUMES.contains(&(component, &volume.name)));
    let volumes = volumes.map(|volume| (&volume.name, locked::refusal(locked::VOLUME_REASON, locked::VOLUME_INSTEAD)));
    let finding = |(name, problem)| Finding { guard: None, field: format!("{}.{name}", component.section()), problem };
    flags.chain(variables).chain(volumes).map(finding).collect()
}

fn static_pod(component: Component, section: &ComponentSpec) -> Result<Vec<Finding>, PatchError> {
    let endpoint = SocketAddr::from((Ipv4Addr::new(198, 51, 100, 254), 6443));
    let stock = Stock { config: &Value::Null, node: "node", endpoint, minor: 34 };
    let bare =
        Manifest { component, pod: json!({"spec": {"containers": [{"name": component.name(), "image": "image"}]}}) };
    let [found, wanted] = [&ComponentSpec::default(), section].map(|section| {
        let mut manifest = stock.render(&bare, section);
        (manifest.pod["apiVersion"], manifest.pod["kind"]) = ("v1".into(), "Pod".into());
        (manifest.pod["metadata"]["name"], manifest.pod["metadata"]["namespace"]) =
            (component.name().into(), "kube-system".into());
        manifest
    });
    let plan = manifest::plan(&found.clone(), &[], &Renders { found, inherited: Vec::new(), wanted }, section)?;
    Ok(guards::check(&plan, Facts::default()))
}

fn kubelet(settings: &Settings) -> Vec<Finding> {
    let before = Layers { main: stock::kubelet::defaults(&Value::Null), ..Layers::default() };
    let flag =
        |arg: &kubeturn_api::Arg| Flag { name: arg.name.clone(), value: arg.value.clone(), origin: String::new() };
    let after = Layers {
        drop_ins: [("spec".into(), settings.kubelet.config.clone())].into(),
        flags: settings.kubelet.extra_args.iter().map(flag).collect(),
        ..before.clone()
    };
    kubeturn_core::kubelet::guards::check(
        &before.effective(),
        &after.effective(),
        &kubeturn_core::kubelet::guards::Facts::default(),
    )
}
