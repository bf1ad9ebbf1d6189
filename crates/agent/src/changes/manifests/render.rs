//! Has kubeadm write manifests, as a dry run, so that they are right for any version.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::yaml;
use serde_json::{Value, json};

use crate::host::control_plane::ControlPlane;
use crate::{host, layout};

const NO_PKI: &str = "/kubeturn-no-pki";

/// `program` is a kubeadm.
pub async fn render(
    program: &Path,
    node: &ControlPlane,
    name: &str,
    config: &Value,
    components: &[Component],
) -> Result<BTreeMap<Component, Manifest>> {
    let scratch = tempfile::tempdir_in(layout::RUN)?;
    // Without these kubeadm guesses the address and the name.
    let init = json!({
        "apiVersion": config["apiVersion"],
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": node.endpoint.ip(), "bindPort": node.endpoint.port()},
        "nodeRegistration": {"name": name, "criSocket": node.runtime.socket},
    });
    // With an external CA kubeadm first validates every kubeconfig, and fails on one that only the first node has.
    let is_external = ["ca.key", "front-proxy-ca.key"].iter().any(|key| !node.pki.join(key).exists());
    let mut config = config.clone();
    if is_external {
        config["certificatesDir"] = NO_PKI.into();
    }
    let file = scratch.path().join("kubeadm.conf");
    fs::write(&file, format!("{}---\n{}", yaml::emit(&init)?, yaml::emit(&config)?))?;

    let phase = async |phase: [&str; 2], needed: bool| {
        let mut kubeadm = host::command(program);
        kubeadm.args(["init", "phase"]).args(phase).args(["--dry-run", "--config"]).arg(&file);
        if needed {
            host::output(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", scratch.path())).await.map(drop)
        } else {
            Ok(())
        }
    };
    phase(["control-plane", "all"], components.iter().any(|component| *component != Component::Etcd)).await?;
    phase(["etcd", "local"], components.contains(&Component::Etcd)).await?;

    let read = |&component: &Component| {
        let path = find(scratch.path(), &format!("{component}.yaml"))
            .with_context(|| format!("kubeadm did not render {component}"))?;
        let text = fs::read_to_string(path)?.replace(NO_PKI, &node.pki.display().to_string());
        Ok((component, Manifest::parse(component, &text).map_err(|why| anyhow!(why))?))
    };
    components.iter().map(read).collect()
}

/// Some versions of kubeadm write into a subfolder with a random name.
fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut paths = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    paths.find_map(|path| if path.ends_with(name) { Some(path) } else { find(&path, name) })
}
