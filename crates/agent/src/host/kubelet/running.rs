//! Where the running kubelet has its files, which differs from one installer to the next.

use std::fs;
use std::path::{Path, PathBuf};

use kubeturn_core::yaml;
use serde_json::Value;

use crate::{host, layout};

/// systemd says which process it is. Any pod can give one of its own that name.
fn command_line() -> Vec<String> {
    let mut show = host::command("systemctl");
    let shown = show.as_std_mut().args(["show", "--property=MainPID", "--value", "kubelet.service"]).output().ok();
    let pid = shown.and_then(|shown| String::from_utf8_lossy(&shown.stdout).trim().parse().ok());
    pid.and_then(host::command_line).unwrap_or_default()
}

/// The value of a flag on its command line.
pub fn flag(name: &str) -> Option<String> {
    let words = command_line();
    let mut rest = words.iter();
    let mut value = None;
    while let Some(word) = rest.next() {
        match word.strip_prefix("--").and_then(|flag| flag.strip_prefix(name)) {
            Some("") => value = rest.next().map(String::as_str),
            Some(more) => value = more.strip_prefix('=').or(value),
            None => {}
        }
    }
    value.map(String::from)
}

/// Its main configuration, or null.
pub fn config() -> Value {
    let text = fs::read_to_string(flag("config").unwrap_or_else(|| layout::KUBELET_CONFIG.into())).unwrap_or_default();
    yaml::parse(&text).unwrap_or_default()
}

/// An installer that keeps it off the path, as minikube does, keeps it beside the kubelet.
pub fn kubeadm() -> Option<PathBuf> {
    let beside = || Some(Path::new(command_line().first()?).with_file_name("kubeadm"));
    host::find_program("kubeadm").or_else(beside).filter(|path| path.is_absolute() && path.is_file())
}
