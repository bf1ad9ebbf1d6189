//! How a person's command finds its cluster.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Cluster")]
pub struct KubeconfigArgs {
    /// The kubeconfig file; by default those in KUBECONFIG, or else ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it; by default its current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// A cluster in it, in place of the context's
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// A user in it, in place of the context's
    #[arg(long = "user", global = true, value_name = "NAME")]
    credentials: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "NAME")]
    impersonate: Option<String>,
}

impl KubeconfigArgs {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// In the order in which they count.
    pub fn files(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => std::env::split_paths(&list).filter(|path| path.is_file()).collect(),
            (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }

    /// The names of the cluster and the user in use.
    pub fn names(&self) -> Result<(String, Option<String>)> {
        let kubeconfig = self.read().map_err(without_content)?;
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref());
        let context = kubeconfig.contexts.iter().find(|context| Some(&context.name) == name);
        let context = context.and_then(|named| named.context.clone()).unwrap_or_default();
        Ok((self.cluster.clone().unwrap_or(context.cluster), self.credentials.clone().or(context.user)))
    }

    fn read(&self) -> Result<Kubeconfig, KubeconfigError> {
        match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        }
    }

    /// It asks again after a 429 or 503, which is what an API server that has just restarted answers.
    pub async fn client(&self) -> Result<Client> {
        self.connect(true).await
    }

    /// For asking kubelets, where a 503 from a node that is down is an answer.
    pub async fn impatient_client(&self) -> Result<Client> {
        self.connect(false).await
    }

    async fn connect(&self, retries: bool) -> Result<Client> {
        let mut config = self.config().await?;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        config.default_retry = retries;
        Client::try_from(config).context("cannot use the kubeconfig's credentials")
    }

    pub async fn config(&self) -> Result<Config> {
        let read = self.read();
        // As with kubectl, a pod's service account serves only where no kubeconfig is asked for or found.
        let is_asked = self.is_given() || std::env::var_os("KUBECONFIG").is_some();
        if read.is_err()
            && !is_asked
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let kubeconfig = read.map_err(without_content)?;
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.credentials.clone(),
        };
        let named_proxy = named_proxy(&kubeconfig, &options);
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &options).await.context("cannot use the kubeconfig")?;
        // As with kubectl, `NO_PROXY` and the loopback are exceptions only to the environment's proxy.
        if named_proxy.is_some() || is_loopback(&config.cluster_url) {
            config.proxy_url = named_proxy;
        }
        Ok(config)
    }
}

/// The parser's message quotes the file, which holds credentials.
fn without_content(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow::anyhow!("cannot read the kubeconfig {}: {cause}", path.display())
        }
        _ => anyhow::anyhow!("the kubeconfig is missing or not valid; `kubectl config view` says why"),
    }
}

/// The `proxy-url` of the cluster in use.
fn named_proxy(kubeconfig: &Kubeconfig, options: &KubeConfigOptions) -> Option<http::Uri> {
    let of_context = || {
        let name = options.context.as_ref().or(kubeconfig.current_context.as_ref())?;
        Some(&kubeconfig.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?.cluster)
    };
    let name = options.cluster.as_ref().or_else(of_context)?;
    kubeconfig.clusters.iter().find(|cluster| cluster.name == *name)?.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok()
}

fn is_loopback(server: &http::Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
