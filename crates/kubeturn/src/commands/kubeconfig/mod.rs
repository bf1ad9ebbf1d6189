//! `kubeturn kubeconfig`: gives a person's kubeconfig the cluster's present CAs, endpoint and a certificate from its CA.

mod files;
mod request;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::config::AuthInfo;
use kube::{Api, Client, Config, ResourceExt};
use kubeturn_api::names::{CLUSTER_INFO, KUBE_PUBLIC, RETIRED};
use kubeturn_api::{Credential, Subject};
use kubeturn_core::certificates::copies;
use kubeturn_core::rotation::{bundle, endpoint};
use kubeturn_core::{text, yaml};
use serde_json::json;

use super::{ask, unless};
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Exit, Output, lines};
use files::{Files, Kind};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

/// What `cluster-info` says.
struct Published {
    server: String,
    /// The first one signs.
    authorities: Vec<Credential>,
    /// The CAs and endpoints that clients are to give up.
    retired: Vec<String>,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<Exit> {
        let (cluster_name, user_name) = cluster.names()?;
        let (mut files, mut config) = (Files::read(&cluster.files())?, cluster.config().await?);
        // Otherwise anyone on the way could hand over a CA.
        ensure!(
            !config.accept_invalid_certs,
            "this kubeconfig verifies no server, so it needs no CA and can learn none"
        );
        let client = cluster.client().await?;
        let published = read_published(&client, &config).await?;

        let mut changes = Vec::new();
        let trusted = files.content(Kind::Cluster, &cluster_name, "certificate-authority")?.unwrap_or_default();
        if let Some(bundle) = new_bundle(&trusted, &published.authorities, &published.retired) {
            files.embed(Kind::Cluster, &cluster_name, "certificate-authority", &bundle)?;
            config.root_cert = Some(copies::blocks(&bundle).into_iter().map(|(der, _)| der).collect());
            config.root_cert_file = None;
            changes.push("trusts the cluster's present CAs".to_owned());
        }
        if published.retired.iter().any(|old| endpoint::is_server(&config.cluster_url.to_string(), old)) {
            files.set(Kind::Cluster, &cluster_name, "server", &published.server)?;
            config.cluster_url = published.server.parse()?;
            changes.push(format!("leads to {}", published.server));
        }
        if let Some(user) = &user_name
            && let Some(old) = files.content(Kind::User, user, "client-certificate")?.as_deref().and_then(copies::first)
            && let [signer, others @ ..] = &published.authorities[..]
            && others.iter().any(|ca| kubeturn_agent::is_signed_by(&old, &bundle::der(Subject::ClusterCa, ca)))
        {
            let (certificate, key) = request::renew(&client, &old, signer).await?;
            config.auth_info.client_certificate_data =
                Some(files.embed(Kind::User, user, "client-certificate", &certificate)?);
            config.auth_info.client_key_data = Some(files.embed(Kind::User, user, "client-key", &key)?.into());
            changes.push("has a new key, and a certificate from the CA that signs now".into());
        }

        if !changes.is_empty() {
            try_out(config).await.context("the new kubeconfig does not work, so yours is unchanged")?;
        }
        let written = files.write()?;
        let mut text: Vec<_> = changes.iter().map(|change| format!("The kubeconfig {change}.")).collect();
        text.extend(
            written
                .iter()
                .map(|(path, copy)| format!("Wrote {}; the earlier one is {}.", path.display(), copy.display())),
        );
        text.extend(changes.is_empty().then(|| "The kubeconfig is up to date.".into()));
        let written: Vec<_> = written.iter().map(|(path, _)| path).collect();
        self.output.show(&json!({"changes": changes, "written": written}), &lines(text))?;
        Ok(Exit::Success)
    }
}

/// kubeadm lets administrators read it, and those who give no name.
async fn read_published(client: &Client, config: &Config) -> Result<Published> {
    let read = |client| async { Api::<ConfigMap>::namespaced(client, KUBE_PUBLIC).get(CLUSTER_INFO).await };
    let as_user = ask("read cluster-info", async { unless(403, read(client.clone()).await) }).await?;
    let object = if let Some(object) = as_user {
        object
    } else {
        let mut anonymous = config.clone();
        anonymous.auth_info = AuthInfo::default();
        ask("read cluster-info", read(Client::try_from(anonymous)?)).await?
    };
    let retired = object.annotations().get(RETIRED).into_iter().flat_map(|all| all.split_whitespace());
    let retired = retired.map(String::from).collect();
    let stored = object.data.unwrap_or_default().remove("kubeconfig").context("cluster-info has no kubeconfig")?;
    let server = text(&yaml::parse(&stored)?["clusters"][0]["cluster"]["server"]).into();
    Ok(Published {
        server,
        retired,
        authorities: bundle::read(Subject::ClusterCa, &copies::embedded(&stored).concat()),
    })
}

/// `None` if the kubeconfig has them, or none of them: it then leads through a proxy with a certificate of its own.
fn new_bundle(trusted: &str, published: &[Credential], retired: &[String]) -> Option<String> {
    let own = bundle::read(Subject::ClusterCa, trusted);
    let is_published = |ca: &Credential| published.iter().any(|other| other.id == ca.id);
    let mut wanted = published.to_vec();
    wanted.extend(own.iter().filter(|ca| !is_published(ca) && !retired.contains(&ca.id)).cloned());
    let is_same = own.len() == wanted.len() && wanted.iter().all(|ca| own.contains(ca));
    (own.iter().any(is_published) && !is_same).then(|| wanted.into_iter().map(|ca| ca.public).collect())
}

/// Every user may ask who they are.
async fn try_out(config: Config) -> Result<()> {
    let api = Api::<SelfSubjectReview>::all(Client::try_from(config)?);
    ask("log in", api.create(&PostParams::default(), &SelfSubjectReview::default())).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_gains_the_clusters_cas_loses_dropped_ones_and_keeps_its_own() {
        let [old, new, own] = ["old", "new", "own"]
            .map(|name| bundle::authority(rcgen::generate_simple_self_signed([name.to_owned()]).unwrap().cert.der()));
        let pem = |all: &[&Credential]| all.iter().map(|ca| ca.public.clone()).collect::<String>();
        let (both, none) = ([new.clone(), old.clone()], []);
        assert_eq!(new_bundle(&pem(&[&own, &old]), &both, &none), Some(pem(&[&new, &old, &own])));
        assert_eq!(new_bundle(&pem(&[&old, &new]), &both, &none), None);
        assert_eq!(new_bundle(&pem(&[&own]), &both, &none), None);
        let dropped = [old.id.clone()];
        assert_eq!(new_bundle(&pem(&[&new, &old, &own]), &both[..1], &dropped), Some(pem(&[&new, &own])));
    }
}
