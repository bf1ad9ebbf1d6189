//! Runs the guards against a node as kubeadm makes it, which stands in for the cluster's own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use kubeturn_api::{AcceptedRisk, ClusterConfigSpec, Component, ComponentSpec, Guard, KubeletSpec, Settings, locked};
use serde_json::{Value, json};

use super::Severity;
use crate::stock::{self, Stock};
use kubeturn_core::guards::{self, Facts, Finding};
use kubeturn_core::kubelet::flags::Flag;
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::manifest::{self, Manifest, PatchError, Renders};
use kubeturn_core::overrides::Matched;

/// These compare with what a node has now, which may well differ from kubeadm's defaults.
const NEED_THE_NODE: [Guard; 3] = [Guard::ServiceAccountTokens, Guard::Encryption, Guard::NextBoot];

type Verdict = (Severity, String);

/// Each message starts with the field.
pub(super) fn check(spec: &ClusterConfigSpec, settings: &Settings) -> Vec<Verdict> {
    let mut all = layer(&Matched::default().resolve(settings), &spec.accept_risks, &NEED_THE_NODE);
    let shared: BTreeSet<_> = all.iter().map(|(_, message)| message.clone()).collect();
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
        let own = layer(&resolved, &risks, &unsure).into_iter().filter(|(_, message)| !shared.contains(message));
        all.extend(own.map(|(severity, message)| (severity, format!("overrides[{}].{message}", entry.name))));
    }
    all
}

fn layer(settings: &Settings, risks: &[AcceptedRisk], unsure: &[Guard]) -> Vec<Verdict> {
    let (mut findings, mut verdicts) = (kubelet(settings), Vec::new());
    for (component, section) in &settings.control_plane {
        let named = locked_names(*component, section);
        match static_pod(*component, section) {
            _ if !named.is_empty() => findings.extend(named),
            Ok(found) => findings.extend(found),
            Err(PatchError::TooLarge(why)) => verdicts.push((Severity::Error, why)),
            Err(PatchError::Misfit(why)) => {
                verdicts.push((Severity::Warning, format!("{why}, on a pod as kubeadm writes it")));
            }
        }
    }
    let judge = |finding: &Finding| match finding.guard {
        Some(guard) if unsure.contains(&guard) => (Severity::Warning, finding.to_string()),
        _ => (Severity::Error, finding.to_string()),
    };
    verdicts.extend(findings.iter().filter(|finding| !finding.is_waived(risks)).map(judge));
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
