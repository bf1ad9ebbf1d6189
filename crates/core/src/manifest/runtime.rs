//! What the kubelet makes of a manifest: the process's command line, mounts and probes.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Manifest;
use crate::{items, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub name: String,
    pub path: PathBuf,
    /// `None` for a volume that is not a host path.
    pub host_path: Option<PathBuf>,
    pub path_type: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    /// An empty host means the node's address.
    Http {
        scheme: String,
        host: String,
        port: u16,
        path: String,
        headers: Vec<(String, String)>,
    },
    /// Also stands for a gRPC probe.
    Tcp {
        host: String,
        port: u16,
    },
    Exec(Vec<String>),
}

impl Manifest {
    /// Whether a process with this command line was started from this manifest.
    pub fn started(&self, command_line: &[String]) -> bool {
        let expected = self.command_line();
        let matches = |(expected, actual): (&String, &String)| {
            let expected = self.expand(expected);
            // A value that only the kubelet knows matches anything.
            expected.split_once("$(").map_or(expected == *actual, |(known, _)| actual.starts_with(known))
        };
        let sorted = |words: &[String]| {
            let mut words = words.get(1..).unwrap_or_default().to_vec();
            words.sort_by_key(|word| word.split('=').next().map(String::from));
            words
        };
        expected.len() == command_line.len() && sorted(&expected).iter().zip(&sorted(command_line)).all(matches)
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mut expand = self.expander();
        items(&self.container()["volumeMounts"]).iter().map(|mount| self.mount(mount, &mut expand)).collect()
    }

    fn mount(&self, mount: &Value, mut expand: impl FnMut(&str) -> String) -> Mount {
        let name = &mount["name"];
        let volume = items(&self.pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == *name);
        let source = volume.map_or(&Value::Null, |volume| &volume["hostPath"]);
        let sub_path = mount["subPath"].as_str().map_or_else(|| expand(text(&mount["subPathExpr"])), String::from);
        let inside = Path::new(&sub_path).components();
        Mount {
            name: text(name).into(),
            path: text(&mount["mountPath"]).into(),
            host_path: source["path"].as_str().map(|path| Path::new(path).components().chain(inside).collect()),
            path_type: if sub_path.is_empty() { text(&source["type"]).into() } else { String::new() },
            read_only: mount["readOnly"] == true,
        }
    }

    /// The mount that provides a path in the container.
    pub fn mount_of(&self, path: &Path) -> Option<Mount> {
        let mounts = items(&self.container()["volumeMounts"]).iter();
        let above = mounts.map(|mount| (Path::new(text(&mount["mountPath"])), mount));
        let above = above.filter(|(folder, _)| path.starts_with(folder));
        above.max_by_key(|(folder, _)| folder.components().count()).map(|(_, mount)| self.mount(mount, self.expander()))
    }

    /// Where a path in the container is on the node.
    pub fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(path)?;
        Some(mount.host_path?.components().chain(path.strip_prefix(&mount.path).ok()?.components()).collect())
    }

    /// The distinct startup, liveness and readiness probes.
    pub fn probes(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        for kind in ["startupProbe", "livenessProbe", "readinessProbe"] {
            probes.extend(self.probe(&self.container()[kind]).filter(|probe| !probes.contains(probe)));
        }
        probes
    }

    fn probe(&self, probe: &Value) -> Option<Probe> {
        if let Some(http) = probe.get("httpGet") {
            let header = |header: &Value| (text(&header["name"]).into(), text(&header["value"]).into());
            return Some(Probe::Http {
                scheme: http["scheme"].as_str().unwrap_or("http").to_lowercase(),
                host: text(&http["host"]).into(),
                port: self.port(&http["port"]),
                path: format!("/{}", text(&http["path"]).trim_start_matches('/')),
                headers: items(&http["httpHeaders"]).iter().map(header).collect(),
            });
        }
        if let Some(socket) = probe.get("tcpSocket").or(probe.get("grpc")) {
            return Some(Probe::Tcp { host: text(&socket["host"]).into(), port: self.port(&socket["port"]) });
        }
        Some(Probe::Exec(items(&probe.get("exec")?["command"]).iter().map(|word| text(word).into()).collect()))
    }

    /// Port 0, which nothing answers on, for a name that the container does not declare.
    fn port(&self, port: &Value) -> u16 {
        let named = items(&self.container()["ports"]).iter().find(|declared| declared["name"] == *port);
        let number = named.map_or(port, |declared| &declared["containerPort"]);
        number.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
    }
}
