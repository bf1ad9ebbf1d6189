//! The kubelet's flags, and the configuration fields that they override.

use serde_json::Value;

use super::tree::{self, Path, Tree};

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

impl Flag {
    fn path(&self) -> Option<Path> {
        Some(field(&self.name)?.split('.').map(String::from).collect())
    }

    /// Its value as a configuration file would have it.
    fn setting(&self) -> Value {
        let scalar = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        if !MAPS.contains(&self.name.as_str()) {
            return scalar(&self.value);
        }
        let pairs = self.value.split(',').filter_map(|pair| pair.split_once(['=', '<']));
        Value::Object(pairs.map(|(key, value)| (key.trim().into(), scalar(value.trim()))).collect())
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
