//! The static pods that kubeadm 1.31 to 1.34 writes. A default of a later version shows as a hand edit, which is harmless.

pub mod addons;
pub mod kubelet;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use kubeturn_api::{Component, ComponentSpec, HostPathMount};
use serde_json::{Value, json};

use kubeturn_core::manifest::Manifest;
use kubeturn_core::{items, kubeadm, text};

/// kubeadm mounts these only where the host has them.
const OPTIONAL_MOUNTS: [&str; 6] = [
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
    "/etc/pki",
];

/// What kubeadm knows when it writes one node's manifests.
pub struct Stock<'a> {
    pub config: &'a Value,
    pub node: &'a str,
    pub endpoint: SocketAddr,
    pub minor: u32,
}

/// The first two numbers of an image's tag.
pub fn version(image: &str) -> Option<(u32, u32)> {
    let tag = image.split('@').next()?.rsplit(':').next()?;
    let mut numbers = tag.trim_start_matches('v').split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

impl Stock<'_> {
    /// With `section`'s flags, variables and volumes. `live` supplies the image and says what the host has.
    pub fn render(&self, live: &Manifest, section: &ComponentSpec) -> Manifest {
        let component = live.component;
        let flags = self.flags(live);
        let command: Vec<_> =
            [component.name().into()].into_iter().chain(flags.split_whitespace().map(dashed)).collect();
        let requests = match component {
            Component::Etcd => json!({"cpu": "100m", "memory": "100Mi"}),
            Component::ApiServer => json!({"cpu": "250m"}),
            Component::ControllerManager => json!({"cpu": "200m"}),
            _ => json!({"cpu": "100m"}),
        };
        let mut container = self.probes(component, section);
        for (key, value) in [
            ("name", json!(component.name())),
            ("command", json!(command)),
            ("image", live.container()["image"].clone()),
            ("imagePullPolicy", json!("IfNotPresent")),
            ("resources", json!({"requests": requests})),
        ] {
            container[key] = value;
        }
        let pod = json!({
            "metadata": {"labels": {"component": component.name(), "tier": "control-plane"}},
            "spec": {
                "containers": [container],
                "hostNetwork": true,
                "priority": 2_000_001_000,
                "priorityClassName": "system-node-critical",
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            },
        });
        let mut manifest = Manifest { component, pod };
        manifest.set_args(&section.extra_args);
        if manifest.value("authorization-config").is_some() {
            manifest.set_flag("authorization-mode", &[]);
        }
        for env in &section.extra_envs {
            manifest.set(
                &live.container_slot("env", &env.name),
                Some(json!(kubeturn_core::variables::without_secret(env))),
            );
        }
        let mut volumes = self.volumes(live, &manifest);
        volumes.retain(|own| section.extra_volumes.iter().all(|extra| extra.name != own.name));
        for volume in volumes.iter().chain(&section.extra_volumes) {
            let (source, mount) = in_pod(volume);
            manifest.set(&Manifest::volume_slot(&volume.name), Some(source));
            manifest.set(&live.container_slot("volumeMounts", &volume.mount_path), Some(mount));
        }
        manifest
    }

    fn pki(&self) -> String {
        kubeadm::pki(self.config).display().to_string()
    }

    fn loopback(&self) -> IpAddr {
        if self.endpoint.is_ipv6() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }

    fn data_dir(&self) -> &str {
        self.config["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd")
    }

    /// As `name=value`, with white space between them.
    fn flags(&self, live: &Manifest) -> String {
        let (pki, networking) = (self.pki(), &self.config["networking"]);
        let services = networking["serviceSubnet"].as_str().unwrap_or("10.96.0.0/12");
        let client_of = |file: &str| {
            let file = format!("/etc/kubernetes/{file}.conf");
            format!(
                "authentication-kubeconfig={file} authorization-kubeconfig={file} kubeconfig={file} \
                 bind-address=127.0.0.1 leader-elect=true"
            )
        };
        match live.component {
            Component::Etcd => self.etcd_flags(live),
            Component::ApiServer => format!(
                "advertise-address={} secure-port={} allow-privileged=true authorization-mode=Node,RBAC \
                 client-ca-file={pki}/ca.crt enable-admission-plugins=NodeRestriction enable-bootstrap-token-auth=true \
                 kubelet-client-certificate={pki}/apiserver-kubelet-client.crt \
                 kubelet-client-key={pki}/apiserver-kubelet-client.key \
                 kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname \
                 proxy-client-cert-file={pki}/front-proxy-client.crt proxy-client-key-file={pki}/front-proxy-client.key \
                 requestheader-allowed-names=front-proxy-client requestheader-client-ca-file={pki}/front-proxy-ca.crt \
                 requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group \
                 requestheader-username-headers=X-Remote-User service-account-issuer=https://kubernetes.default.svc.{} \
                 service-account-key-file={pki}/sa.pub service-account-signing-key-file={pki}/sa.key \
                 service-cluster-ip-range={services} tls-cert-file={pki}/apiserver.crt \
                 tls-private-key-file={pki}/apiserver.key {}",
                self.endpoint.ip(),
                self.endpoint.port(),
                networking["dnsDomain"].as_str().unwrap_or("cluster.local"),
                self.etcd_client_flags(),
            ),
            Component::ControllerManager => format!(
                "{} client-ca-file={pki}/ca.crt cluster-name={} cluster-signing-cert-file={pki}/ca.crt \
                 cluster-signing-key-file={pki}/ca.key controllers=*,bootstrapsigner,tokencleaner \
                 requestheader-client-ca-file={pki}/front-proxy-ca.crt root-ca-file={pki}/ca.crt \
                 service-account-private-key-file={pki}/sa.key use-service-account-credentials=true {}",
                client_of("controller-manager"),
                self.config["clusterName"].as_str().unwrap_or("kubernetes"),
                match text(&networking["podSubnet"]) {
                    "" => String::new(),
                    pods => format!("allocate-node-cidrs=true cluster-cidr={pods} service-cluster-ip-range={services}"),
                },
            ),
            _ => client_of("scheduler"),
        }
    }

    fn etcd_client_flags(&self) -> String {
        let (pki, external) = (self.pki(), &self.config["etcd"]["external"]);
        if external.is_null() {
            return format!(
                "etcd-servers=https://{} etcd-cafile={pki}/etcd/ca.crt etcd-certfile={pki}/apiserver-etcd-client.crt \
                 etcd-keyfile={pki}/apiserver-etcd-client.key",
                SocketAddr::new(self.loopback(), 2379)
            );
        }
        let servers = items(&external["endpoints"]).iter().map(text).collect::<Vec<_>>().join(",");
        let files = [("cafile", "caFile"), ("certfile", "certFile"), ("keyfile", "keyFile")];
        let files = files.into_iter().filter(|(_, key)| !text(&external[key]).is_empty());
        let files: Vec<_> = files.map(|(flag, key)| format!("etcd-{flag}={}", text(&external[key]))).collect();
        format!("etcd-servers={servers} {}", files.join(" "))
    }

    fn etcd_flags(&self, live: &Manifest) -> String {
        let (pki, node) = (self.pki(), self.node);
        let [client, peer] = [2379, 2380].map(|port| SocketAddr::new(self.endpoint.ip(), port));
        let [local, metrics] = [2379, 2381].map(|port| SocketAddr::new(self.loopback(), port));
        let checks = if self.minor < 34 || version(text(&live.container()["image"])).is_some_and(|etcd| etcd < (3, 6)) {
            "experimental-initial-corrupt-check=true experimental-watch-progress-notify-interval=5s"
        } else {
            "feature-gates=InitialCorruptCheck=true watch-progress-notify-interval=5s"
        };
        format!(
            "name={node} data-dir={} advertise-client-urls=https://{client} initial-advertise-peer-urls=https://{peer} \
             listen-client-urls=https://{local},https://{client} listen-metrics-urls=http://{metrics} \
             listen-peer-urls=https://{peer} cert-file={pki}/etcd/server.crt key-file={pki}/etcd/server.key \
             client-cert-auth=true trusted-ca-file={pki}/etcd/ca.crt peer-cert-file={pki}/etcd/peer.crt \
             peer-key-file={pki}/etcd/peer.key peer-client-cert-auth=true peer-trusted-ca-file={pki}/etcd/ca.crt \
             snapshot-count=10000 {checks}",
            self.data_dir()
        )
    }

    /// Scheme, host and port. kubeadm follows a flag that moves the listener, and a hand edit may not have.
    fn probed(&self, component: Component, section: &ComponentSpec) -> (String, String, u16) {
        let flag = |name: &str| section.extra_args.iter().rfind(|arg| arg.name == name).map(|arg| arg.value.as_str());
        let bound = |port| {
            let host = flag("bind-address").unwrap_or("127.0.0.1");
            ("HTTPS".into(), if ["0.0.0.0", "::"].contains(&host) { String::new() } else { host.into() }, port)
        };
        let metrics = || {
            let (scheme, address) = flag("listen-metrics-urls")?.split(',').next()?.split_once("://")?;
            let (host, port) = address.trim_end_matches('/').rsplit_once(':')?;
            Some((scheme.to_uppercase(), host.trim_matches(['[', ']']).into(), port.parse().ok()?))
        };
        match component {
            Component::Etcd => metrics().unwrap_or_else(|| ("HTTP".into(), self.loopback().to_string(), 2381)),
            Component::ApiServer => ("HTTPS".into(), self.endpoint.ip().to_string(), self.endpoint.port()),
            Component::ControllerManager => bound(10257),
            _ => bound(10259),
        }
    }

    /// The container's probes and ports.
    fn probes(&self, component: Component, section: &ComponentSpec) -> Value {
        let (scheme, host, number) = self.probed(component, section);
        let mut container = json!({});
        let mut port = json!(number);
        if self.minor >= 34 {
            port = json!("probe-port");
            container["ports"] = json!([{"containerPort": number, "name": port, "protocol": "TCP"}]);
        }
        let probe = |path: &str, failures: u32, period: u32| {
            let get = json!({"path": path, "port": port, "scheme": scheme});
            let mut probe =
                json!({"httpGet": get, "failureThreshold": failures, "periodSeconds": period, "timeoutSeconds": 15});
            if !host.is_empty() {
                probe["httpGet"]["host"] = json!(host);
            }
            if period > 1 {
                probe["initialDelaySeconds"] = json!(10);
            }
            probe
        };
        let has_readiness =
            component != Component::ControllerManager && (component != Component::Scheduler || self.minor >= 32);
        let alive = if has_readiness { "/livez" } else { "/healthz" };
        container["livenessProbe"] = probe(alive, 8, 10);
        container["startupProbe"] = probe(if component == Component::Etcd { "/readyz" } else { alive }, 24, 10);
        if has_readiness {
            container["readinessProbe"] = probe("/readyz", 3, 1);
        }
        container
    }

    fn volumes(&self, live: &Manifest, flags: &Manifest) -> Vec<HostPathMount> {
        use kubeturn_api::PathType::{DirectoryOrCreate, FileOrCreate};
        let mount = |name: &str, path: &str, read_only, kind| HostPathMount {
            name: name.into(),
            host_path: path.into(),
            mount_path: path.into(),
            read_only,
            path_type: Some(kind),
        };
        let folder = |name: &str, path: &str| mount(name, path, true, DirectoryOrCreate);
        let writable = |name: &str, path: &str| mount(name, path, false, DirectoryOrCreate);
        let kubeconfig = |file: &str| mount("kubeconfig", &format!("/etc/kubernetes/{file}.conf"), true, FileOrCreate);
        let pki = self.pki();
        let mut volumes = vec![folder("k8s-certs", &pki), folder("ca-certs", "/etc/ssl/certs")];
        let optional = OPTIONAL_MOUNTS.map(|path| folder(&path[1..].replace('/', "-"), path));
        volumes.extend(optional.into_iter().filter(|volume| live.get(&Manifest::volume_slot(&volume.name)).is_some()));
        match live.component {
            Component::Etcd => {
                return vec![writable("etcd-data", self.data_dir()), writable("etcd-certs", &format!("{pki}/etcd"))];
            }
            Component::ApiServer => {
                // Their number depends on which folders of an external etcd's files lie inside others.
                let named = items(&live.container()["volumeMounts"]).iter();
                let named = named.filter(|mount| text(&mount["name"]).starts_with("etcd-certs-"));
                let named = named.filter(|_| !kubeadm::has_stacked_etcd(self.config));
                volumes.extend(named.map(|mount| folder(text(&mount["name"]), text(&mount["mountPath"]))));
            }
            Component::ControllerManager => {
                let plugins = flags.value("flex-volume-plugin-dir");
                let plugins = plugins.as_deref().unwrap_or("/usr/libexec/kubernetes/kubelet-plugins/volume/exec");
                volumes.push(kubeconfig("controller-manager"));
                volumes.extend(
                    live.get(&Manifest::volume_slot("flexvolume-dir")).map(|_| writable("flexvolume-dir", plugins)),
                );
            }
            _ => return vec![kubeconfig("scheduler")],
        }
        volumes
    }
}

fn dashed(flag: &str) -> String {
    format!("--{flag}")
}

/// The volume and its mount.
pub fn in_pod(volume: &HostPathMount) -> (Value, Value) {
    let mut source = json!({"name": volume.name, "hostPath": {"path": volume.host_path}});
    let mut mount = json!({"name": volume.name, "mountPath": volume.mount_path});
    if let Some(kind) = volume.path_type {
        source["hostPath"]["type"] = json!(kind);
    }
    if volume.read_only {
        mount["readOnly"] = json!(true);
    }
    (source, mount)
}
