//! The service-account tokens that the kubelet has given its pods. It keeps each for up to a day, unless it restarts.

use std::fs;

use anyhow::{Result, ensure};
use kubeturn_api::{Order, RotationPhase, Stance, Subject};
use kubeturn_core::rotation::{bundle, survey};
use kubeturn_core::{items, list_first, text};

use crate::host::kubelet::setup::Setup;

/// The node's pods with a token from the key that goes. Only a token's header is looked at.
pub async fn stale_pods(order: &Order, subject: Subject, stance: &Stance) -> Result<Vec<String>> {
    if subject != Subject::ServiceAccountKey || stance.phase < RotationPhase::Refresh {
        return Ok(Vec::new());
    }
    let (setup, other) = (Setup::read().await?, Some(bundle::token_key_id(&stance.other)));
    let unended = format!("spec.nodeName%3D{},status.phase!%3DSucceeded,status.phase!%3DFailed", order.node);
    let pods = setup.ask_api(&format!("/api/v1/pods?fieldSelector={unended}")).await?;
    let mut stale = Vec::new();
    // The kubelet gives no new token to a pod that is being deleted.
    for pod in items(&pods["items"]).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
        let folder =
            setup.root().join("pods").join(text(&pod["metadata"]["uid"])).join("volumes/kubernetes.io~projected");
        let mut files = Vec::new();
        for volume in items(&pod["spec"]["volumes"]) {
            let sources = items(&volume["projected"]["sources"]).iter();
            let paths = sources.filter_map(|source| source["serviceAccountToken"]["path"].as_str());
            files.extend(paths.map(|path| folder.join(text(&volume["name"])).join(path)));
        }
        if files.iter().any(|file| fs::read_to_string(file).is_ok_and(|token| bundle::signer_of(&token) == other)) {
            stale.push(survey::name(pod));
        }
    }
    Ok(stale)
}

pub async fn prove(order: &Order, subject: Subject, stance: &Stance) -> Result<()> {
    let stale = stale_pods(order, subject, stance).await?;
    ensure!(stale.is_empty(), "these pods still have a token from the key that goes: {}", list_first(5, stale));
    Ok(())
}
