use kubeturn_core::{stored, yaml};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {}", describe(source))]
    Api { action: String, source: Box<kube::Error> },
    #[error("cannot read the ConfigMap kube-system/kubeturn-ledger: {0}")]
    Ledger(#[from] stored::Error),
    #[error("another controller made the ledger first")]
    LedgerRace,
    #[error(
        "the Secret kube-system/kubeturn-salt does not hold 32 bytes under the key salt; delete it, and a new one is made"
    )]
    SaltDamaged,
    #[error("the system gives no random numbers")]
    NoRandomness,
    #[error("cannot write kubeadm's configuration: {0}")]
    KubeadmConfig(#[from] yaml::Error),
    #[error("cannot read this pod's service account: {0}")]
    NotInCluster(#[from] kube::config::InClusterError),
    #[error("cannot list the workers or their records: {0}")]
    NotListed(String),
    #[error("{0}")]
    WebhooksUnknown(String),
    #[error("the API did not answer in time")]
    TimedOut,
}

impl Error {
    pub(crate) fn is_conflict(&self) -> bool {
        match self {
            Self::Api { source, .. } => code(source) == Some(409),
            other => matches!(other, Self::LedgerRace),
        }
    }
}

pub(crate) fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

pub(crate) trait Action<T> {
    /// Names what was being done, to follow "cannot".
    fn action(self, action: impl Into<String>) -> Result<T, Error>;

    /// The same, but an answer with this status code means that it was done already.
    fn action_unless(self, done: u16, action: impl Into<String>) -> Result<(), Error>;
}

impl<T> Action<T> for kube::Result<T> {
    fn action(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|source| Error::Api { action: action.into(), source: Box::new(source) })
    }

    fn action_unless(self, done: u16, action: impl Into<String>) -> Result<(), Error> {
        match self {
            Err(error) if code(&error) == Some(done) => Ok(()),
            result => result.map(drop).action(action),
        }
    }
}
