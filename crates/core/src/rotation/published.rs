//! What a phase means for the objects that kubeadm and its pods read. Each is written only once every node has the phase.

use std::path::Path;

use kubeturn_api::{Component, RotationPhase, Stance, Subject};
use serde_json::{Value, json};

use super::{bundle, kubeconfig};
use crate::kubeadm::{self, Entries, List};
use crate::yaml;

/// The controller manager exits unless this names a file with one certificate. While `ca.crt` has two, it names
/// `ca.key`, which then holds its own certificate too. kubeadm copies that file to a node that joins.
pub const SIGNING_FLAG: &str = "cluster-signing-cert-file";

/// kubeadm's `ClusterConfiguration`. `has_one_ca` is about the nodes' `ca.crt`.
pub fn kubeadm_config(subject: Subject, stance: &Stance, stored: &Value, has_one_ca: bool) -> Value {
    match subject {
        Subject::ClusterCa => {
            let key = kubeadm::pki(stored).join("ca.key");
            let flag = json!({"name": SIGNING_FLAG, "value": key});
            let is_needed = stance.phase < RotationPhase::Drop || !has_one_ca;
            let place = Entries {
                component: Component::ControllerManager,
                list: List::ExtraArgs,
                name: SIGNING_FLAG.into(),
                values: Vec::from_iter(is_needed.then_some(flag)),
            };
            let is_ours = |value: &Value| value["value"].as_str().is_some_and(|path| Path::new(path) == key);
            if is_needed || place.read(stored).values.iter().any(is_ours) {
                kubeadm::apply(stored, &[place])
            } else {
                stored.clone()
            }
        }
        Subject::Endpoint if stance.phase >= RotationPhase::Sign => {
            let mut config = stored.as_object().cloned().unwrap_or_default();
            if stance.goal.public.is_empty() {
                config.remove("controlPlaneEndpoint");
            } else {
                config.insert("controlPlaneEndpoint".into(), stance.goal.public.clone().into());
            }
            config.into()
        }
        _ => stored.clone(),
    }
}

/// The kubeconfig in `cluster-info`, from which joins take their server and CAs. The CA that signs comes first.
pub fn cluster_info(subject: Subject, stance: &Stance, stored: &str) -> Result<String, yaml::Error> {
    match subject {
        Subject::ClusterCa => bundle::in_kubeconfig(stored, |file| bundle::for_signer(subject, file, stance)),
        Subject::Endpoint if stance.phase >= RotationPhase::Sign => kubeconfig::edit_clusters(stored, |cluster| {
            cluster["server"] = format!("https://{}", stance.goal.id).into();
        }),
        _ => Ok(stored.into()),
    }
}

/// The annotation [`RETIRED`](kubeturn_api::names::RETIRED), newest first.
pub fn retired(subject: Subject, stance: &Stance, stored: &str) -> String {
    const KEPT: usize = 10;
    let from = if subject == Subject::Endpoint { RotationPhase::Sign } else { RotationPhase::Drop };
    let (goal, other) = (stance.goal.id.as_str(), stance.other.id.as_str());
    if stance.phase < from {
        return stored.into();
    }
    let earlier = stored.split_whitespace().filter(|id| *id != other);
    let all: Vec<_> = [other].into_iter().chain(earlier).filter(|id| *id != goal).take(KEPT).collect();
    all.join(" ")
}

/// The key of `extension-apiserver-authentication` that has this CA. The API servers only ever add to it.
pub fn extension_key(subject: Subject) -> Option<&'static str> {
    match subject {
        Subject::ClusterCa => Some("client-ca-file"),
        Subject::FrontProxyCa => Some("requestheader-client-ca-file"),
        _ => None,
    }
}
