//! The kubelet's flags, and the configuration fields that they override.

use serde_json::{Value, json};

use crate::document::tree::{self, Path, Tree};

/// Fields whose flag has the same words.
const ALIKE: &str = "address allowedUnsafeSysctls clusterDNS clusterDomain containerLogMaxFiles containerLogMaxSize \
    cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod \
    enableControllerAttachDetach enableDebuggingHandlers enableServer enforceNodeAllocatable eventBurst evictionHard \
    evictionMaxPodGracePeriod evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft \
    evictionSoftGracePeriod failCgroupV1 failSwapOn featureGates fileCheckFrequency hairpinMode healthzBindAddress \
    healthzPort httpCheckFrequency kernelMemcgNotification kubeAPIBurst kubeAPIQPS kubeletCgroups kubeReserved \
    kubeReservedCgroup localStorageCapacityIsolation makeIPTablesUtilChains maxOpenFiles maxPods memoryManagerPolicy \
    nodeStatusMaxImages nodeStatusUpdateFrequency oomScoreAdj podCIDR podsPerCore port protectKernelDefaults \
    qosReserved readOnlyPort registerNode registerWithTaints registryBurst reservedMemory resolvConf \
    rotateCertificates runtimeRequestTimeout seccompDefault serializeImagePulls streamingConnectionIdleTimeout \
    syncFrequency systemCgroups systemReserved systemReservedCgroup tlsCertFile tlsCipherSuites tlsMinVersion \
    tlsPrivateKeyFile topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope volumePluginDir \
    volumeStatsAggPeriod";

const UNLIKE: [(&str, &str); 22] = [
    ("anonymous-auth", "authentication.anonymous.enabled"),
    ("authentication-token-webhook", "authentication.webhook.enabled"),
    ("authentication-token-webhook-cache-ttl", "authentication.webhook.cacheTTL"),
    ("authorization-mode", "authorization.mode"),
    ("authorization-webhook-cache-authorized-ttl", "authorization.webhook.cacheAuthorizedTTL"),
    ("authorization-webhook-cache-unauthorized-ttl", "authorization.webhook.cacheUnauthorizedTTL"),
    ("client-ca-file", "authentication.x509.clientCAFile"),
    ("contention-profiling", "enableContentionProfiling"),
    ("event-qps", "eventRecordQPS"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-content-type", "contentType"),
    ("log-flush-frequency", "logging.flushFrequency"),
    ("logging-format", "logging.format"),
    ("manifest-url-header", "staticPodURLHeader"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("pod-max-pids", "podPidsLimit"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
    ("v", "logging.verbosity"),
    ("vmodule", "logging.vmodule"),
];

/// Flags whose value is `key=value,...`, or for thresholds `key<value,...`.
const MAPS: [&str; 10] = [
    "cpu-manager-policy-options",
    "eviction-hard",
    "eviction-minimum-reclaim",
    "eviction-soft",
    "eviction-soft-grace-period",
    "feature-gates",
    "kube-reserved",
    "qos-reserved",
    "system-reserved",
    "topology-manager-policy-options",
];

/// Flags whose value is `element,...`, and that add up when they are repeated.
const LISTS: [&str; 4] = ["allowed-unsafe-sysctls", "cluster-dns", "enforce-node-allocatable", "tls-cipher-suites"];

/// Flags whose field is a string, although the value may look like a number.
const STRINGS: [&str; 2] = ["container-log-max-size", "reserved-cpus"];

/// How the names of flags that take a duration end.
const DURATIONS: [&str; 8] = [
    "-agg-period",
    "-duration",
    "-frequency",
    "-quota-period",
    "-reconcile-period",
    "-timeout",
    "-transition-period",
    "-ttl",
];

/// Flags for which 1 and 0 mean true and false.
const SWITCHES: &str = "anonymous-auth authentication-token-webhook contention-profiling cpu-cfs-quota \
    enable-controller-attach-detach enable-debugging-handlers enable-server fail-cgroupv1 fail-swap-on \
    kernel-memcg-notification local-storage-capacity-isolation make-iptables-util-chains protect-kernel-defaults \
    register-node rotate-certificates rotate-server-certificates seccomp-default serialize-image-pulls";

/// A flag on the kubelet's command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    pub name: String,
    pub value: String,
    /// The file that sets it.
    pub origin: String,
}

/// The path of the field that does the same, with dots.
pub fn field(flag: &str) -> Option<&'static str> {
    let unlike = UNLIKE.into_iter().find(|(name, _)| *name == flag).map(|(_, field)| field);
    let words = flag.replace('-', "");
    unlike.or_else(|| ALIKE.split(' ').find(|field| field.eq_ignore_ascii_case(&words)))
}

/// Whether the field's keys are the user's.
pub fn is_map(name: &str) -> bool {
    MAPS.into_iter().any(|flag| field(flag) == Some(name))
}

/// What joins the values of a repeated flag. `None` if the last one wins.
pub fn separator(flag: &str) -> Option<&'static str> {
    if flag == "reserved-memory" { Some(";") } else { (MAPS.contains(&flag) || LISTS.contains(&flag)).then_some(",") }
}

fn scalar(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" => true.into(),
        "false" | "False" | "FALSE" | "f" | "F" => false.into(),
        _ => integer(text).map_or_else(|| text.into(), Value::from),
    }
}

/// As Go reads a flag, where `010` is eight.
fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    let lower = digits.to_lowercase();
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((lower.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix)));
    let (digits, radix) = prefixed.unwrap_or((&lower, 10));
    let is_number = digits.chars().all(|digit| digit.is_digit(radix));
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok().filter(|_| is_number)
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(',').filter_map(|pair| pair.split_once(['=', '<'])).map(|(key, value)| (key.trim(), value.trim()))
}

/// From `key=value:Effect` or `key:Effect`.
fn taint(text: &str) -> Value {
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    match pair.split_once('=') {
        Some((key, value)) => json!({"key": key, "value": value, "effect": effect}),
        None => json!({"key": pair, "effect": effect}),
    }
}

/// From `0:memory=1Gi,hugepages-2Mi=4Mi`.
fn reservation(text: &str) -> Value {
    let (node, limits) = text.split_once(':').unwrap_or((text, ""));
    json!({"numaNode": scalar(node), "limits": pairs(limits).collect::<Value>()})
}

impl Flag {
    fn path(&self) -> Option<Path> {
        Some(field(&self.name)?.split('.').map(String::from).collect())
    }

    /// Its value as a configuration file would have it.
    fn setting(&self) -> Value {
        let (name, value) = (self.name.as_str(), self.value.as_str());
        let elements = |separator| value.split(separator).map(str::trim).filter(|element| !element.is_empty());
        let is_on = |text| if text == "1" || text == "0" { (text == "1").into() } else { scalar(text) };
        match name {
            "feature-gates" => pairs(value).map(|(gate, on)| (gate, is_on(on))).collect(),
            "register-with-taints" => elements(',').map(taint).collect(),
            "reserved-memory" => elements(';').map(reservation).collect(),
            "vmodule" => pairs(value).map(|(file, v)| json!({"filePattern": file, "verbosity": scalar(v)})).collect(),
            _ if MAPS.contains(&name) => pairs(value).collect(),
            _ if LISTS.contains(&name) => elements(',').collect(),
            _ if STRINGS.contains(&name) => value.into(),
            _ if value == "0" && DURATIONS.iter().any(|word| name.ends_with(word)) => "0s".into(),
            _ if SWITCHES.split_whitespace().any(|switch| switch == name) => is_on(value),
            _ => scalar(value),
        }
    }

    /// Whether it decides the field at `path`. Feature gates merge one by one; any other flag replaces its whole field.
    pub fn governs(&self, path: &[String]) -> bool {
        self.path().is_some_and(|own| path.starts_with(&own))
            && (self.name != "feature-gates" || path.get(1).is_some_and(|gate| self.setting().get(gate).is_some()))
    }

    pub fn apply(&self, config: &mut Tree) {
        match (self.path(), self.setting()) {
            (Some(path), gates) if self.name == "feature-gates" => {
                tree::merge(config, &[(path.concat(), gates)].into_iter().collect());
            }
            (Some(path), value) => tree::set(config, &path, Some(value)),
            (None, _) => {}
        }
    }
}
