//! The APIs that extension servers answer for. They check the API server by the front-proxy CA.

use anyhow::{Context, Result};
use kubeturn_core::{items, text};

use crate::host::control_plane::ControlPlane;
use crate::host::http::Http;

async fn ask(admin: &Http, path: &str) -> Result<()> {
    admin.get(path, &[]).await?.granted().map(drop)
}

/// The paths of those that answer through this node's API server. None if that is down.
pub async fn answering(node: &ControlPlane) -> Result<Vec<String>> {
    let admin = node.admin().await?;
    let Ok(services) = admin.get("/apis/apiregistration.k8s.io/v1/apiservices", &[]).await else {
        return Ok(Vec::new());
    };
    let mut paths = Vec::new();
    for spec in items(&services.granted()?["items"]).iter().map(|service| &service["spec"]) {
        let path = format!("/apis/{}/{}", text(&spec["group"]), text(&spec["version"]));
        if !spec["service"].is_null() && ask(&admin, &path).await.is_ok() {
            paths.push(path);
        }
    }
    Ok(paths)
}

pub async fn prove(node: &ControlPlane, paths: &[String]) -> Result<()> {
    for path in paths {
        ask(&node.admin().await?, path).await.with_context(|| format!("the extension API {path} no longer answers"))?;
    }
    Ok(())
}
