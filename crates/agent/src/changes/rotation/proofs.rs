//! Asks a control-plane node's running servers which keys they accept, with credentials that are never written down.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use kubeturn_api::{Credential, Order, RotationPhase, Stance, Subject};
use kubeturn_core::certificates::copies;
use kubeturn_core::rotation::bundle;
use kubeturn_core::{items, text};
use rcgen::KeyPair;
use serde_json::json;

use super::private_keys::PrivateKeys;
use crate::host::control_plane::ControlPlane;
use crate::host::http::{self, Http};
use crate::layout;
use crate::pki::handshake;
use crate::pki::issue::{self, Authority, Term};
use crate::pki::store::StoredCertificate;

/// It has no rights.
const USER: &str = "kubeturn-proof";
const LIFE: SignedDuration = SignedDuration::from_mins(5);

pub async fn prove(node: &ControlPlane, order: &Order, subject: Subject, stance: &Stance) -> Result<()> {
    match subject {
        _ if stance.phase < RotationPhase::Trust => Ok(()),
        // Its certificate is checked as any that is served.
        Subject::Endpoint => Ok(()),
        Subject::ServiceAccountKey => signing_keys(node, stance).await,
        _ => authorities(node, order, subject, stance).await,
    }
}

async fn authorities(node: &ControlPlane, order: &Order, subject: Subject, stance: &Stance) -> Result<()> {
    let keys = PrivateKeys::find(node, order)?;
    let (goal, other) = (&stance.goal, &stance.other);
    let accepts = async |ca: &Credential| accepts(node, subject, &keys.authority(subject, ca)?).await;
    let refuses =
        |ca: &Credential| format!("a certificate from the {} of version {} is refused", subject.noun(), ca.version);
    accepts(goal).await.with_context(|| refuses(goal))?;
    // A node that joined in between has never had the other key.
    if keys.get(other).is_ok() {
        match accepts(other).await {
            Err(error) if stance.phase < RotationPhase::Drop => return Err(error.context(refuses(other))),
            Ok(()) if stance.phase >= RotationPhase::Drop => {
                bail!("a certificate from the {} of version {} is still accepted", subject.noun(), other.version);
            }
            _ => {}
        }
    }
    if subject == Subject::ClusterCa && stance.phase >= RotationPhase::Sign {
        let served = handshake::presented(&node.api_server(), None).await?;
        ensure!(
            !issue::is_signed_by(&served, &bundle::der(subject, other)),
            "the API server serves its earlier certificate"
        );
    }
    Ok(())
}

async fn accepts(node: &ControlPlane, subject: Subject, ca: &Authority) -> Result<()> {
    let (key, term) = (KeyPair::generate()?, Term::from_now(Timestamp::now(), LIFE));
    let certificate = if subject == Subject::FrontProxyCa {
        // Only its name may speak for a user.
        ca.adopt(&StoredCertificate::read(&node.pki.join("front-proxy-client.crt"))?.der, &key, term)?
    } else {
        ca.issue(USER, USER, &key, term)?
    };
    let [certificate, key] = [copies::pem(&certificate), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    if subject == Subject::EtcdCa {
        return node.etcd.as_ref().context("etcd is external")?.accepts(certificate, key).await;
    }
    let mut config = http::kubeconfig(layout::ADMIN_KUBECONFIG).await?;
    config.auth_info = AuthInfo {
        client_certificate_data: Some(certificate),
        client_key_data: Some(key.into()),
        ..AuthInfo::default()
    };
    config.headers.push(("x-remote-user".parse()?, USER.parse()?));
    let api = Http::direct(config, &node.api_server())?;
    let review = api.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await?.granted()?;
    ensure!(review["status"]["userInfo"]["username"] == USER, "the server takes it for another user");
    Ok(())
}

async fn signing_keys(node: &ControlPlane, stance: &Stance) -> Result<()> {
    let admin = node.admin().await?;
    let [goal, other] = [&stance.goal, &stance.other].map(bundle::token_key_id);
    let listed = admin.get("/openid/v1/jwks", &[]).await?;
    // A server whose issuer is no URL lists no keys.
    if listed.status != 404 {
        let listed = listed.granted()?;
        let has = |id: &String| items(&listed["keys"]).iter().any(|key| key["kid"] == id.as_str());
        ensure!(has(&goal), "the API server does not accept tokens from the key of version {}", stance.goal.version);
        let is_wanted = stance.phase < RotationPhase::Drop;
        ensure!(has(&other) == is_wanted, "the API server has not read its keys again");
    }
    if stance.phase >= RotationPhase::Sign {
        let request = json!({"spec": {"expirationSeconds": 600}});
        let made =
            admin.post("/api/v1/namespaces/kube-system/serviceaccounts/default/token", &request).await?.granted()?;
        ensure!(
            bundle::signer_of(text(&made["status"]["token"])) == Some(goal),
            "the API server signs with its earlier key"
        );
    }
    Ok(())
}
