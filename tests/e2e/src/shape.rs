//! How the clusters of this run differ from kubeadm's usual one. The lab reads the same variable.

#[derive(Clone, Copy)]
pub enum Shape {
    ExternalEtcd,
    NoEndpoint,
    LongNames,
    Installer,
    FloatingAddress,
    NamedEndpoint,
}

impl Shape {
    /// Whether `LAB_SHAPE` asks for it.
    pub fn is_on(self) -> bool {
        let words: &[&str] = match self {
            Self::ExternalEtcd => &["external-etcd", "installer"],
            Self::NoEndpoint => &["no-endpoint"],
            Self::LongNames => &["long-names"],
            Self::Installer => &["installer"],
            Self::FloatingAddress => &["floating-address"],
            Self::NamedEndpoint => &["named-endpoint"],
        };
        std::env::var("LAB_SHAPE").is_ok_and(|asked| asked.split(',').any(|asked| words.contains(&asked)))
    }
}

/// kubeadm's `certificatesDir`.
pub fn pki() -> &'static str {
    if Shape::Installer.is_on() { "/etc/kubernetes/ssl" } else { "/etc/kubernetes/pki" }
}

/// The static pods of a control-plane node.
pub(crate) fn components() -> impl Iterator<Item = &'static str> {
    crate::COMPONENTS.into_iter().filter(|component| *component != "etcd" || !Shape::ExternalEtcd.is_on())
}

/// Where the administrator's kubeconfig points.
pub(crate) fn api_address() -> &'static str {
    if Shape::NoEndpoint.is_on() {
        "10.77.0.11"
    } else if Shape::FloatingAddress.is_on() {
        "10.77.0.9"
    } else if Shape::NamedEndpoint.is_on() {
        "api.lab.example"
    } else {
        "10.77.0.1"
    }
}
