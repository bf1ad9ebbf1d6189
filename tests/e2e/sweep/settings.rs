//! Learns each component's settings, and their present values, from a running cluster.

use kubeturn_e2e::Cluster;
use serde_json::{Value, json};

const PROGRAMS: [(&str, &str); 4] = [
    ("etcd.local", "etcd"),
    ("apiServer", "kube-apiserver"),
    ("controllerManager", "kube-controller-manager"),
    ("scheduler", "kube-scheduler"),
];

/// These reach the kernel, which the lab's nodes share with their host. Compared in lower case.
const OF_THE_KERNEL: [&str; 10] =
    ["conntrack", "ipvs", "oomscore", "kernel", "cgroup", "maxopenfiles", "pidslimit", "swap", "sysctl", "mlock"];

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub section: &'static str,
    /// A flag's name, or a field's path with dots.
    pub name: String,
    /// As a field would have it: a switch, a number, a list or text.
    pub value: Value,
}

impl Setting {
    pub fn is_field(&self) -> bool {
        self.section.ends_with(".config")
    }
}

pub fn read(cluster: &Cluster) -> Vec<Setting> {
    let (node, mut all) = (cluster.node("cp1"), Vec::new());
    for (section, program) in PROGRAMS {
        let process = format!("/proc/{}", node.pid(program));
        let (help, words) =
            (node.sh(&format!("{process}/exe --help 2>&1 || true")), node.sh(&format!("cat {process}/cmdline")));
        all.extend(help.lines().filter_map(|line| flag(section, line, &words)));
    }
    fields("kubelet.config", "", &cluster.kubelet_config("w1"), &mut all);
    // With its defaults filled in.
    let proxy = "--config=/var/lib/kube-proxy/config.conf --write-config-to=/dev/stdout";
    let proxy = cluster.kubectl(
        &[
            &["-n", "kube-system", "exec", "daemonset/kube-proxy", "--", "/proc/1/exe"][..],
            &proxy.split(' ').collect::<Vec<_>>(),
        ]
        .concat(),
    );
    let proxy = cluster.try_kubectl(&["patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json"], &proxy);
    let proxy =
        serde_json::from_str(&proxy.expect("kube-proxy's configuration is not YAML")).expect("kubectl prints no JSON");
    fields("kubeProxy.config", "", &proxy, &mut all);
    all.retain(|setting| !OF_THE_KERNEL.iter().any(|word| setting.name.to_lowercase().contains(word)));
    all
}

/// From a line of `--help`. `command_line` is the running process's, with NULs between the words.
fn flag(section: &'static str, line: &str, command_line: &str) -> Option<Setting> {
    // Deeper lines continue a description.
    let declared = line.strip_prefix("      --").or_else(|| line.strip_prefix("  --"))?;
    let head = declared.split("  ").next()?.trim();
    let (name, kind) = head.split_once(' ').unwrap_or((head, ""));
    let name = name.split('[').next()?;
    let given = command_line.split('\0').rfind(|word| word.starts_with(&format!("--{name}=")));
    // etcd gives the default where the others give a type.
    let quoted = kind.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
    let default =
        quoted.or_else(|| Some(line.rsplit_once("(default ")?.1.trim_end_matches(')').trim_matches(['"', '[', ']'])));
    let zero = match kind {
        "" => "false",
        "duration" => "0s",
        _ if kind.contains("int") || kind.starts_with("float") => "0",
        _ => "",
    };
    let text = given.and_then(|word| Some(word.split_once('=')?.1)).or(default).unwrap_or(zero);
    let value = match serde_json::from_str(text) {
        Ok(value @ (Value::Bool(_) | Value::Number(_))) => value,
        _ if !text.is_empty() && (kind == "strings" || text.contains(',')) => text.split(',').collect(),
        _ => json!(text),
    };
    Some(Setting { section, name: name.into(), value })
}

fn fields(section: &'static str, path: &str, value: &Value, all: &mut Vec<Setting>) {
    let Value::Object(object) = value else {
        all.push(Setting { section, name: path.into(), value: value.clone() });
        return;
    };
    // A key with a dot belongs to a map, such as the eviction thresholds.
    for (key, value) in object.iter().filter(|(key, _)| !key.contains('.')) {
        fields(section, &if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, value, all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_has_its_running_value_or_else_its_default() {
        let value =
            |line| flag("apiServer", line, "it\0--mode=Node,RBAC\0").map(|setting| (setting.name, setting.value));
        for (line, name, expected) in [
            ("      --mode strings     Modes. (default [AlwaysAllow])", "mode", json!(["Node", "RBAC"])),
            ("      --profiling        Enable it. (default true)", "profiling", json!(true)),
            ("      --quiet            Say less.", "quiet", json!(false)),
            ("      --burst int32      How many. (default 30)", "burst", json!(30)),
            ("      --ttl duration     How long.", "ttl", json!("0s")),
            ("      --ca-file string   A file.", "ca-file", json!("")),
            ("  --max-wals '5'", "max-wals", json!(5)),
        ] {
            assert_eq!(value(line), Some((name.into(), expected)));
        }
        assert_eq!(value("                         --other is needed too"), None);
    }
}
