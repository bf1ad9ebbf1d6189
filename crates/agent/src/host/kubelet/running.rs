//! Where the running kubelet has its files, which differs from one installer to the next.

use std::fs;
use std::path::{Path, PathBuf};

use kubeturn_core::yaml;
use serde_json::Value;

use crate::{host, layout};

/// Not that of a rehearsal's kubelet, whose files are in its sandbox alone.
fn command_line() -> Vec<String> {
    let is_real = |words: &Vec<String>| !words.iter().any(|word| word.contains(layout::KUBELET_SCRATCH));
    host::processes("kubelet").into_iter().find(is_real).unwrap_or_default()
}

/// Its main configuration, or null.
pub fn config() -> Value {
    let words = command_line();
    let named = words.iter().rev().find_map(|word| word.strip_prefix("--config="));
    let text = fs::read_to_string(named.unwrap_or(layout::KUBELET_CONFIG)).unwrap_or_default();
    yaml::parse(&text).unwrap_or_default()
}

/// An installer that keeps it off the path, as minikube does, keeps it beside the kubelet.
pub fn kubeadm() -> Option<PathBuf> {
    let beside = || Some(Path::new(command_line().first()?).with_file_name("kubeadm"));
    host::find_program("kubeadm").or_else(beside).filter(|path| path.is_absolute() && path.is_file())
}
