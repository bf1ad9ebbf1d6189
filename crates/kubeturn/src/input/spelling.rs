//! Finds slips at the top of `kubelet.config` and `kubeProxy.config`, which the schema leaves open.

use super::document::{Document, Step, show};
use super::{PROBLEM_LIMIT, Problem, Severity};
use kubeturn_core::{diagnosis, items};

const KUBELET: &str = "address allowedUnsafeSysctls authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS clusterDNS \
    clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize \
    containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint contentType cpuCFSQuota \
    cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff \
    defaultPodSysctls enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
    enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
    enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim \
    evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn featureGates \
    fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency imageGCHighThresholdPercent \
    imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy \
    imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kubeAPIBurst kubeAPIQPS \
    kubeletCgroups kubeReserved kubeReservedCgroup localStorageCapacityIsolation logging makeIPTablesUtilChains \
    maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy memoryReservationPolicy memorySwap \
    memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages \
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit podsPerCore \
    port preloadedImagesVerificationAllowlist protectKernelDefaults providerID qosReserved readOnlyPort \
    registerNode registerWithTaints registryBurst registryPullQPS reservedMemory reservedSystemCPUs resolvConf \
    rotateCertificates runOnce runtimeRequestTimeout seccompDefault serializeImagePulls serverTLSBootstrap \
    showHiddenMetricsForVersion shutdownGracePeriod shutdownGracePeriodByPodPriority \
    shutdownGracePeriodCriticalPods singleProcessOOMKill staticPodPath staticPodURL staticPodURLHeader \
    streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved systemReservedCgroup tlsCertFile \
    tlsCipherSuites tlsCurvePreferences tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
    topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces volumePluginDir volumeStatsAggPeriod";
const KUBE_PROXY: &str = "bindAddress bindAddressHardFail clientConnection clusterCIDR configSyncPeriod conntrack detectLocal \
    detectLocalMode enableProfiling featureGates healthzBindAddress hostnameOverride iptables ipvs logging \
    metricsBindAddress mode nftables nodePortAddresses oomScoreAdj portRange showHiddenMetricsForVersion \
    windowsRunAsService winkernel";

fn known(section: &str) -> impl Iterator<Item = &'static str> {
    let fields = if section == "kubelet" { KUBELET } else { KUBE_PROXY };
    fields.split_whitespace().chain(["apiVersion", "kind"])
}

/// The field that a name in the `config` of `kubelet` or `kubeProxy` is a slip for.
pub(crate) fn meant(section: &str, written: &str) -> Option<&'static str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let simplified = plain(written);
    let near = known(section).filter_map(|name| Some((diagnosis::distance(&simplified, &plain(name), 2)?, name)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, name)| name).filter(|name| *name != written)
}

pub(super) fn check(document: &Document) -> Vec<Problem> {
    let spec = &document.value["spec"];
    let overrides = items(&spec["overrides"]).iter().enumerate();
    let overrides = overrides.map(|(index, entry)| (vec!["overrides".into(), Step::Index(index)], entry, "kubelet"));
    let shared = [(Vec::new(), spec, "kubelet"), (Vec::new(), spec, "kubeProxy")];
    let mut problems = Vec::new();
    for (parent, layer, section) in shared.into_iter().chain(overrides) {
        let known: Vec<_> = known(section).collect();
        let fields = layer[section]["config"].as_object().into_iter().flatten().map(|(key, _)| key);
        let unknown = fields.filter(|field| !known.contains(&field.as_str()));
        for name in unknown.take(PROBLEM_LIMIT + 1 - problems.len()) {
            let path =
                [&["spec".into()], &parent[..], &[section.into(), "config".into(), name.as_str().into()]].concat();
            let (place, field) = (document.place(&path), show(&path));
            problems.push(match meant(section, name) {
                Some(meant) => Problem::error(place, format!("{field} is not a field")).fixed_by(format!("write {meant}")),
                None => Problem::new(Severity::Warning, place, format!("{field} is not a field that kubeturn knows; the rehearsal refuses it unless the cluster's version has it")),
            });
        }
    }
    problems
}
