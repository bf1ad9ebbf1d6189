//! Looks for what the next phase would break.

use anyhow::Result;
use jiff::Timestamp;
use kubeturn_api::{Component, RotationPhase, Stance, Subject};
use kubeturn_core::rotation::survey::{concern, config_map_names, has_other_token, is_older, name, pod_names};
use serde_json::Value;

use super::material;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::host::http::Http;

const UNENDED: &str = "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
const LEGACY_TOKENS: &str = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io/service-account-token";
/// Cilium's, and Calico's.
const COPIES_OF_THE_ENDPOINT: [&str; 2] = ["cilium-config", "kubernetes-services-endpoint"];

pub async fn concerns(
    node: &ControlPlane,
    subject: Subject,
    stance: &Stance,
    since: Option<Timestamp>,
) -> Result<Vec<String>> {
    if (subject, stance.phase) == (Subject::ServiceAccountKey, RotationPhase::Trust) {
        return Ok(Vec::from_iter(outside_issuer()?));
    }
    if stance.phase != RotationPhase::Hold {
        return Ok(Vec::new());
    }
    let admin = node.admin().await?;
    let mut found = match subject {
        Subject::ClusterCa => vec![
            concern("pods that may trust only the old CA until they restart", &older_pods(&admin, since).await?),
            concern(
                "legacy token Secrets, whose copies outside have the CA that goes",
                &names(&admin, LEGACY_TOKENS, true, |_| true).await?,
            ),
        ],
        Subject::ServiceAccountKey => vec![
            concern(
                "pods that break if they read their token only once, as Multus may",
                &older_pods(&admin, since).await?,
            ),
            concern(
                "legacy token Secrets that stop working; remove data.token from each to get a new one",
                &names(&admin, LEGACY_TOKENS, false, |secret| has_other_token(secret, &stance.goal)).await?,
            ),
            concern(
                "pods that keep a token on their host, and replace it within 12 hours or when they restart",
                &names(&admin, &format!("{UNENDED}&labelSelector=k8s-app%3Dcalico-node"), true, |pod| {
                    since.is_some_and(|since| is_older(pod, since))
                })
                .await?,
            ),
        ],
        Subject::Endpoint => copies_of(&admin, &stance.other.id).await?,
        Subject::EtcdCa | Subject::FrontProxyCa => Vec::new(),
    };
    if subject != Subject::Endpoint && material::trusted(node, subject)?.len() > 2 {
        found.push(Some(format!(
            "{} has further keys, which stay trusted",
            material::public_file(node, subject).display()
        )));
    }
    Ok(found.into_iter().flatten().collect())
}

/// Whoever verifies such tokens outside the cluster may have a copy of its keys.
fn outside_issuer() -> Result<Option<String>> {
    let issuers = read_manifest(Component::ApiServer)?.0.values("service-account-issuer");
    let outside = issuers.into_iter().find(|issuer| !issuer.starts_with("https://kubernetes.default.svc"));
    Ok(outside.map(|issuer| {
        format!("whoever verifies tokens from {issuer} needs both keys before the new one signs; kubectl get --raw /openid/v1/jwks has them")
    }))
}

async fn names(
    admin: &Http,
    path: &str,
    only_metadata: bool,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<Vec<String>> {
    let accept = [("accept".into(), "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1".into())];
    admin.pick(path, if only_metadata { &accept } else { &[] }, |object| is_wanted(object).then(|| name(object))).await
}

async fn older_pods(admin: &Http, since: Option<Timestamp>) -> Result<Vec<String>> {
    let Some(since) = since else { return Ok(Vec::new()) };
    names(admin, UNENDED, true, |pod| is_older(pod, since)).await
}

/// Other pods reach the API through its Service.
async fn copies_of(admin: &Http, endpoint: &str) -> Result<Vec<Option<String>>> {
    let on_the_host = format!("{UNENDED},spec.hostNetwork%3Dtrue");
    let pods = names(admin, &on_the_host, false, |pod| pod_names(pod, endpoint)).await?;
    let mut config_maps = Vec::new();
    for known in COPIES_OF_THE_ENDPOINT {
        let path = format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{known}");
        config_maps.extend(names(admin, &path, false, |object| config_map_names(object, endpoint)).await?);
    }
    Ok(vec![
        concern(&format!("pods that name {endpoint}"), &pods),
        concern(&format!("ConfigMaps that name {endpoint}"), &config_maps),
    ])
}
