use kubeturn_api::Component::{self, ApiServer, ControllerManager, Etcd, Scheduler};
use kubeturn_api::{AcceptedRisk, Guard, locked};
use kubeturn_core::guards::{self, Facts, Finding};

use crate::{Node, args, container_patch, patch, spec, volume};

const ISSUER: &str = "service-account-issuer=https://kubernetes.default.svc.cluster.local";

pub fn findings(node: &Node, fields: &str) -> Vec<Finding> {
    guards::check(&node.plan(fields).unwrap(), Facts { etcd_database_bytes: Some(1 << 30), ..Facts::default() })
}

#[track_caller]
fn assert_refused(node: &Node, fields: &str, name: &str) {
    let findings = findings(node, fields);
    let field = node.found.field(name);
    assert!(findings.iter().any(|f| f.field == field && f.guard.is_none()), "{fields}: {findings:?}");
    assert!(!findings[0].to_string().contains("acceptRisks"));
}

#[track_caller]
fn assert_quiet(node: &Node, fields: &str) {
    assert_eq!(findings(node, fields), [], "{fields}");
}

fn probes(component: Component, probe: &str) -> String {
    container_patch(component, &format!("livenessProbe: {probe}, readinessProbe: {probe}, startupProbe: {probe}"))
}

#[test]
fn a_locked_flag_is_refused_by_every_route() {
    for locked in locked::FLAGS.iter().filter(|locked| locked.component != Component::Kubelet) {
        for flag in locked.flags {
            let node = Node::new(locked.component);
            assert_refused(&node, &args(&format!("{flag}=x")), flag);
            assert_refused(&node, &container_patch(locked.component, &format!("args: [-{flag}, x]")), flag);
            if locked.component == Etcd {
                assert_refused(
                    &node,
                    &format!("extraEnvs: [{{name: {}, value: x}}]", locked::etcd_variable(flag)),
                    flag,
                );
            }
            let by_hand = node.edit("    image:", &format!("    - --{flag}=$(X)\n    image:"));
            assert_refused(&by_hand, &format!("removeArgs: [{flag}]"), flag);
            assert_refused(&by_hand, "extraEnvs: [{name: X, value: x}]", flag);
        }
    }
}

#[test]
fn a_locked_volume_is_refused_by_every_route() {
    for &(component, name) in locked::VOLUMES {
        let node = Node::new(component);
        let mount = node.found.mounts().into_iter().find(|mount| mount.name == name).unwrap();
        let path = mount.path.to_str().unwrap();
        let mount_patch =
            |field| container_patch(component, &format!("volumeMounts: [{{mountPath: {path}, {field}}}]"));
        for route in [
            volume(name, "/other", path),
            volume(name, path, "/other"),
            volume("a-first", "/other", path),
            volume("z-last", "/other", &format!("{path}/")),
            volume("inside", "/other", &format!("{path}/ca.crt")),
            mount_patch("$patch: delete"),
            mount_patch("subPath: other"),
            mount_patch("subPathExpr: other"),
            patch(&format!("{{spec: {{volumes: [{{name: {name}, hostPath: null, emptyDir: {{}}}}]}}}}")),
        ] {
            assert_refused(&node, &route, name);
        }
    }
}

pub fn locked_parts_of_the_pod() -> Vec<(String, &'static str)> {
    let endpoint = "{metadata: {annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: x}}}";
    vec![
        (container_patch(ApiServer, "image: other"), "image"),
        (container_patch(ApiServer, "command: [sh]"), "image"),
        (container_patch(ApiServer, "envFrom: [{secretRef: {name: a}}]"), "patches"),
        (patch("{spec: {volumes: [{name: a, configMap: {name: a}}]}}"), "patches"),
        (patch("{spec: {serviceAccount: a}}"), "patches"),
        (patch("{apiVersion: v2}"), "apiVersion"),
        (patch("{kind: Job}"), "kind"),
        (patch("{metadata: {name: a}}"), "metadata.name"),
        (patch("{metadata: {namespace: a}}"), "metadata.namespace"),
        (patch("{metadata: {labels: {component: a}}}"), "metadata.labels.component"),
        (patch("{metadata: {labels: null}}"), "metadata.labels.tier"),
        (patch("{spec: {hostNetwork: false}}"), "spec.hostNetwork"),
        (patch(endpoint), "metadata.annotations.kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"),
    ]
}

#[test]
fn a_patch_cannot_change_what_the_pod_is() {
    for (fields, name) in locked_parts_of_the_pod() {
        assert_refused(&Node::new(ApiServer), &fields, name);
    }
}

#[test]
fn what_would_disable_kubeturn_is_refused() {
    for (component, flag) in [
        (ApiServer, "allow-privileged=F"),
        (ApiServer, "enable-admission-plugins=NodeRestriction,AlwaysDeny"),
        (ApiServer, "disable-admission-plugins=ServiceAccount"),
        (ApiServer, "disable-admission-plugins=ValidatingAdmissionPolicy"),
        (ApiServer, "feature-gates=A=true,ServiceAccountTokenPodNodeInfo=false"),
        (ApiServer, "runtime-config=api/all=false"),
        (ApiServer, "runtime-config=api/v1=false"),
        (ApiServer, "runtime-config=batch/v1/jobs=false"),
        (ApiServer, "runtime-config=coordination.k8s.io/v1=false"),
        (ControllerManager, "controllers=*,bootstrapsigner,tokencleaner,-job-controller"),
        (ControllerManager, "controllers=bootstrapsigner,tokencleaner"),
        (Etcd, "enable-grpc-gateway=false"),
        (Etcd, "listen-client-http-urls=https://127.0.0.1:2382"),
    ] {
        assert_refused(&Node::new(component), &args(flag), flag.split_once('=').unwrap().0);
    }
}

#[test]
fn each_guard_fires_and_only_its_printed_entry_waives_it() {
    let flag = |component, guard, flag: &'static str| (component, guard, args(flag), flag.split_once('=').unwrap().0);
    let with_probes = |flag, probe| format!("{}, {}", args(flag), probes(ApiServer, probe));
    let patched_mount = container_patch(ApiServer, "volumeMounts: [{name: ca-certs, mountPath: /audit}]");
    for (component, guard, fields, name) in [
        flag(ApiServer, Guard::AnonymousAuth, "anonymous-auth=false"),
        (
            ApiServer,
            Guard::AnonymousAuth,
            with_probes("anonymous-auth=0", "{httpGet: {httpHeaders: [{name: Accept, value: a}]}}"),
            "anonymous-auth",
        ),
        flag(ApiServer, Guard::Authorization, "authorization-mode=RBAC"),
        flag(ApiServer, Guard::Authorization, "authorization-mode=Node,Webhook"),
        flag(ApiServer, Guard::DropsDefault, "enable-admission-plugins=AlwaysPullImages"),
        flag(ApiServer, Guard::DropsDefault, "requestheader-allowed-names=other"),
        flag(ControllerManager, Guard::DropsDefault, "controllers=*,-ttl"),
        (Scheduler, Guard::DropsDefault, volume("kubeconfig", "/a", "/a"), "kubeconfig"),
        (ApiServer, Guard::DropsDefault, volume("a-first", "/a", "/etc/ssl/certs"), "ca-certs"),
        flag(ApiServer, Guard::Encryption, "encryption-provider-config=/etc/kubernetes/pki/keys.yaml"),
        flag(Etcd, Guard::EtcdQuota, "quota-backend-bytes=1100000000"),
        flag(Scheduler, Guard::LeaderElection, "leader-elect=false"),
        flag(ControllerManager, Guard::LeaderElection, "leader-elect-resource-name=other"),
        (
            ApiServer,
            Guard::NeedsPatch,
            with_probes("anonymous-auth=false", "{httpGet: null, tcpSocket: {port: 6443}}"),
            "anonymous-auth",
        ),
        (
            ApiServer,
            Guard::NeedsPatch,
            format!("{}, {patched_mount}", args("audit-log-path=/audit/log")),
            "audit-log-path",
        ),
        flag(ApiServer, Guard::NodeAddress, "bind-address=10.77.0.11"),
        flag(Etcd, Guard::NodeAddress, "listen-metrics-urls=http://127.0.0.1:2381,http://10.77.0.11:2381"),
        flag(ApiServer, Guard::ServiceAccountTokens, "service-account-issuer=https://new"),
        (
            ApiServer,
            Guard::ServiceAccountTokens,
            args(&format!("service-account-issuer=https://new {ISSUER}")),
            "service-account-issuer",
        ),
        flag(ApiServer, Guard::ServiceAccountTokens, "api-audiences=other"),
        flag(ApiServer, Guard::ServiceAccountTokens, "service-account-key-file=/new.pub"),
        flag(ApiServer, Guard::ServiceAccountTokens, "service-account-signing-key-file=/new.key"),
        flag(ApiServer, Guard::Unreachable, "bind-address=127.0.0.1"),
        (
            ApiServer,
            Guard::Unreachable,
            with_probes("bind-address=127.0.0.1", "{httpGet: {host: 127.0.0.1}}"),
            "bind-address",
        ),
        flag(Scheduler, Guard::Unreachable, "secure-port=10260"),
        (Scheduler, Guard::Unreachable, probes(Scheduler, "{httpGet: {host: null}}"), "probes"),
        flag(Etcd, Guard::Unreachable, "listen-client-urls=https://127.0.0.1:2379"),
        flag(Etcd, Guard::Unreachable, "listen-metrics-urls=http://127.0.0.1:9999"),
    ] {
        let node = Node::new(component);
        let found = findings(&node, &fields);
        let [finding] = found.as_slice() else { panic!("{fields}: {found:?}") };
        let field = node.found.field(name);
        assert_eq!((finding.guard, &finding.field), (Some(guard), &field), "{fields}");

        let message = finding.to_string();
        let printed = message.split_once("add to acceptRisks: ").unwrap().1;
        assert!(finding.is_waived(&spec(&format!("acceptRisks: [{printed}]")).accept_risks));
        let others = [
            AcceptedRisk { guard: Guard::RehearsalFailed, field },
            AcceptedRisk { guard, field: component.section().into() },
        ];
        assert!(!finding.is_waived(&others));
    }
}

#[test]
fn one_fault_does_not_hide_another() {
    let both = findings(&Node::new(ApiServer), &args("service-account-issuer=new service-account-key-file=/new.pub"));
    assert_eq!(both.len(), 2, "{both:?}");
    let without_node = Node::new(ApiServer).edit("=Node,RBAC", "=RBAC");
    assert_quiet(&without_node, &args("v=2"));
    assert_eq!(findings(&without_node, &args("authorization-mode=Webhook")).len(), 1);
}

#[test]
fn a_flag_needs_its_patch_in_later_revisions_too() {
    let fields =
        format!("{}, {}", args("anonymous-auth=false"), probes(ApiServer, "{httpGet: null, tcpSocket: {port: 6443}}"));
    let found = findings(&Node::new(ApiServer).apply(&fields), &fields);
    assert_eq!(found.iter().map(|finding| finding.guard).collect::<Vec<_>>(), [Some(Guard::NeedsPatch)]);
}

#[test]
fn turning_encryption_off_or_swapping_its_file_is_guarded() {
    let flag = args("encryption-provider-config=/keys/a.yaml");
    let node = Node::new(ApiServer).apply(&format!("{flag}, {}", volume("keys", "/keys", "/keys")));
    for fields in [String::new(), format!("{flag}, {}", volume("keys", "/other", "/keys"))] {
        assert_eq!(findings(&node, &fields)[0].guard, Some(Guard::Encryption));
    }
}

#[test]
fn a_new_issuer_and_key_go_in_by_the_advised_steps() {
    let keys = "service-account-key-file=/etc/kubernetes/pki/sa.pub service-account-key-file=/new.pub";
    let accept = args(&format!("{ISSUER} service-account-issuer=new {keys}"));
    let sign = args(&format!("service-account-issuer=new {ISSUER} {keys} service-account-signing-key-file=/new.key"));
    assert_quiet(&Node::new(ApiServer), &accept);
    assert_quiet(&Node::new(ApiServer).apply(&accept), &format!("{sign}, {}", patch("{spec: {priority: 1}}")));
}

#[test]
fn safe_forms_and_common_changes_raise_nothing() {
    for (component, flags) in [
        // The CIS benchmark's flags.
        (ApiServer, "profiling=false service-account-lookup=true request-timeout=300s tls-min-version=VersionTLS12"),
        (ApiServer, "enable-admission-plugins=NodeRestriction,EventRateLimit,AlwaysPullImages,DenyServiceExternalIPs"),
        (
            ApiServer,
            "kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt tls-cipher-suites=TLS_AES_128_GCM_SHA256",
        ),
        (
            ApiServer,
            "audit-log-path=/var/log/audit.log audit-log-maxage=30 audit-log-maxbackup=10 audit-log-maxsize=100",
        ),
        (ControllerManager, "profiling=false terminated-pod-gc-threshold=10 use-service-account-credentials=true"),
        (ControllerManager, "feature-gates=RotateKubeletServerCertificate=true bind-address=127.0.0.1"),
        (Scheduler, "profiling=false bind-address=127.0.0.1"),
        (Etcd, "client-cert-auth=true auto-tls=false peer-client-cert-auth=true peer-auto-tls=false"),
        // Metrics.
        (ControllerManager, "bind-address=0.0.0.0"),
        (Scheduler, "bind-address=::"),
        (Etcd, "listen-metrics-urls=http://0.0.0.0:2381"),
        // What the guards advise.
        (ApiServer, "authentication-config=/a.yaml authorization-mode=Node,RBAC,Webhook bind-address=0.0.0.0"),
        (ApiServer, "api-audiences=https://kubernetes.default.svc.cluster.local,vault runtime-config=api/beta=false"),
        (ControllerManager, "controllers=*,bootstrap-signer-controller,tokencleaner,-cronjob"),
        (Scheduler, "leader-elect-lease-duration=30s leader-elect-resource-name=kube-scheduler"),
        (Etcd, "quota-backend-bytes=8589934592 listen-client-urls=https://0.0.0.0:2379"),
    ] {
        assert_quiet(&Node::new(component), &args(flags));
    }
    for component in Component::ALL {
        let resources = container_patch(component, "resources: {requests: {memory: 2Gi}}");
        assert_quiet(&Node::new(component), &format!("{resources}, extraEnvs: [{{name: GOMEMLIMIT, value: 1GiB}}]"));
    }
    let oidc = "/etc/kubernetes/pki/oidc";
    assert_quiet(
        &Node::new(ApiServer),
        &format!("{}, {}", args(&format!("oidc-ca-file={oidc}/ca")), volume("oidc", "/o", oidc)),
    );
}

/// The fixture is etcd 3.5's; kubeadm gives later versions this gate.
#[test]
fn etcds_default_gate_is_kept() {
    let node =
        Node::new(Etcd).edit("--experimental-initial-corrupt-check=true", "--feature-gates=InitialCorruptCheck=true");
    assert_eq!(findings(&node, &args("feature-gates=A=true"))[0].guard, Some(Guard::DropsDefault));
    assert_quiet(&node, &args("feature-gates=A=true,InitialCorruptCheck=true"));
}

#[test]
fn harm_that_no_proof_could_wait_for_needs_a_waiver() {
    for (flag, guard) in [
        ("node-monitor-grace-period=6s", Some(Guard::Heartbeat)),
        ("node-monitor-grace-period=0", Some(Guard::Heartbeat)),
        ("node-monitor-grace-period=1500ms", Some(Guard::Heartbeat)),
        ("node-monitor-grace-period=20s", None),
        ("concurrent-cron-job-syncs=0", Some(Guard::NoWorkers)),
        ("mirroring-concurrent-service-endpoint-syncs=-1", Some(Guard::NoWorkers)),
        ("concurrent-cron-job-syncs=1", None),
        ("leader-elect-lease-duration=1000h", Some(Guard::LeaderElection)),
        ("leader-elect-lease-duration=4m30s", None),
    ] {
        assert_eq!(findings(&Node::new(ControllerManager), &args(flag)).first().and_then(|f| f.guard), guard, "{flag}");
    }
}

#[test]
fn the_api_server_keeps_the_capability_that_its_program_carries() {
    let with =
        |component, lists: &str| container_patch(component, &format!("securityContext: {{capabilities: {{{lists}}}}}"));
    let server = Node::new(ApiServer);
    for lists in ["drop: [ALL]", "drop: [all], add: [NET_RAW]", "drop: [NET_BIND_SERVICE]"] {
        assert_eq!(findings(&server, &with(ApiServer, lists))[0].guard, Some(Guard::Capabilities), "{lists}");
    }
    assert_quiet(&server, &with(ApiServer, "drop: [ALL], add: [NET_BIND_SERVICE]"));
    assert_quiet(&Node::new(Scheduler), &with(Scheduler, "drop: [ALL]"));
}
