//! `certificates.kubeletServing`: the two settings that it stands for, and the half step between off and on.
//!
//! The API server can verify kubelets only while all of them serve certificates from the CA. So either way the cluster
//! first takes a revision in which they serve those and it does not verify them. That is an ordinary rollout, with its
//! own rehearsal and undo. Its name is that of the spec's revision with a suffix.

use std::path::Path;

use kubeturn_api::{Arg, Component, ComponentSpec, Settings};

use crate::overrides::all_layers;

pub const FIELD: &str = "certificates.kubeletServing";
/// The API server's.
pub const FLAG: &str = "kubelet-certificate-authority";
/// The kubelet's.
const BOOTSTRAP: &str = "serverTLSBootstrap";
const BOOTSTRAP_FLAG: &str = "rotate-server-certificates";

/// Adds both settings. The error names a part of the spec that would work against them.
pub(crate) fn turn_on(settings: &mut Settings, pki: &Path) -> Result<(), String> {
    let conflict = |field: &str| Err(format!("{field} is set by {FIELD}; take one of them out of the spec"));
    for layer in all_layers(settings) {
        let server = layer.control_plane.get(&Component::ApiServer);
        if sets_flag(layer) || server.is_some_and(|server| server.remove_args.iter().any(|name| name == FLAG)) {
            return conflict(&format!("apiServer.{FLAG}"));
        }
        if layer.kubelet.config.get(BOOTSTRAP).is_some_and(|value| *value != true) {
            return conflict(&format!("kubelet.config.{BOOTSTRAP}"));
        }
        if layer.kubelet.extra_args.iter().any(|arg| arg.name == BOOTSTRAP_FLAG) {
            return conflict(&format!("kubelet.{BOOTSTRAP_FLAG}"));
        }
    }
    make_kubelets_ask(settings);
    let flag = Arg { name: FLAG.into(), value: pki.join("ca.crt").display().to_string() };
    settings.control_plane.entry(Component::ApiServer).or_default().extra_args.push(flag);
    Ok(())
}

fn make_kubelets_ask(settings: &mut Settings) {
    settings.kubelet_serving = true;
    settings.kubelet.config.insert(BOOTSTRAP.into(), true.into());
    settings.kubelet.extra_args.retain(|arg| arg.name != BOOTSTRAP_FLAG);
    for entry in &mut settings.overrides {
        entry.settings.kubelet.config.remove(BOOTSTRAP);
        entry.settings.kubelet.extra_args.retain(|arg| arg.name != BOOTSTRAP_FLAG);
    }
}

/// Whether these settings have every API server verify the kubelets.
pub fn sets_flag(settings: &Settings) -> bool {
    let server = settings.control_plane.get(&Component::ApiServer);
    server.is_some_and(|server| server.extra_args.iter().any(|arg| arg.name == FLAG))
}

/// The settings to take on the way to `goal`, in either direction.
pub(crate) fn half_step(goal: &Settings) -> Settings {
    let mut settings = goal.clone();
    make_kubelets_ask(&mut settings);
    if let Some(server) = settings.control_plane.get_mut(&Component::ApiServer) {
        server.extra_args.retain(|arg| arg.name != FLAG);
    }
    settings.control_plane.retain(|_, section| *section != ComponentSpec::default());
    settings
}
