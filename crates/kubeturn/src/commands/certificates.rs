//! `kubeturn certificates`.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{Certificate, CertificatesSpec, NodeState, one_line};
use kubeturn_core::certificates::authorities;
use kubeturn_core::certificates::expiry::{self, Margins};
use kubeturn_core::certificates::renewer::{self, Renewer};
use kubeturn_core::{list, list_first};
use serde_json::{Value, json};

use super::ask;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Output, table};

const PAGE: u32 = 500;
const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// By default, every node
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    output: Output,
}

/// One node's certificates, as it last listed them.
struct Listing {
    node: String,
    time: Option<Timestamp>,
    certificates: Vec<Certificate>,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<()> {
        let client = cluster.client().await?;
        let margins = margins(&super::config(&client).await?.spec.certificates);
        let mut listings = listings(&client).await?;
        let unknown = list(self.nodes.iter().filter(|name| listings.iter().all(|listing| listing.node != **name)));
        ensure!(unknown.is_empty(), "kubeturn knows no node {unknown}; see kubectl get nodestates");
        listings.retain(|listing| self.nodes.is_empty() || self.nodes.contains(&listing.node));
        self.output.show(&as_json(&listings, margins), &describe(&listings, margins, Timestamp::now()))
    }
}

fn margins(spec: &CertificatesSpec) -> Margins {
    Margins {
        leaves: expiry::renew_before(spec, SignedDuration::MAX).ok().flatten(),
        authorities: authorities::extend_before(spec).ok().flatten(),
    }
}

async fn listings(client: &Client) -> Result<Vec<Listing>> {
    let (api, mut params, mut all) =
        (Api::<NodeState>::all(client.clone()), ListParams::default().limit(PAGE), Vec::new());
    loop {
        let page = ask("list the NodeStates", api.list(&params)).await?;
        for state in page.items {
            let (node, status) = (state.name_any(), state.status.unwrap_or_default());
            all.push(Listing { node, time: status.last_seen.map(|time| time.0), certificates: status.certificates });
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

/// Who, from when, and what a person has to do.
fn renewal(
    certificate: &Certificate,
    listing: &Listing,
    margins: Margins,
) -> (&'static str, Option<Timestamp>, Option<String>) {
    match renewer::of(certificate, &listing.certificates, margins) {
        Renewer::Kubeturn(from) => ("kubeturn", Some(from), None),
        Renewer::Kubelet(from) => ("kubelet", Some(from), None),
        Renewer::You(what) => ("you", None, Some(one_line(&what))),
        Renewer::Nobody => ("nobody", None, Some("nothing checks it".into())),
    }
}

fn unlisted(listings: &[Listing]) -> Vec<&String> {
    listings.iter().filter(|listing| listing.certificates.is_empty()).map(|listing| &listing.node).collect()
}

fn as_json(listings: &[Listing], margins: Margins) -> Value {
    let mut all = Vec::new();
    for listing in listings {
        for certificate in &listing.certificates {
            let (by, from, note) = renewal(certificate, listing, margins);
            all.push(json!({
                "node": listing.node,
                "name": certificate.name,
                "kind": certificate.kind,
                "issuer": certificate.issuer,
                "notAfter": certificate.not_after,
                "renewedBy": by,
                "renewedFrom": from,
                "note": note,
                "listedAt": listing.time,
            }));
        }
    }
    json!({"certificates": all, "unlisted": unlisted(listings)})
}

fn describe(listings: &[Listing], margins: Margins, now: Timestamp) -> String {
    let minute = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M").to_string();
    let mut rows = Vec::new();
    for listing in listings {
        for certificate in &listing.certificates {
            let (by, from, note) = renewal(certificate, listing, margins);
            let when = from.map(|from| if from <= now { "now".into() } else { format!("from {}", minute(from)) });
            let end = certificate.not_after.0;
            let (name, issuer) = (one_line(&certificate.name), one_line(&certificate.issuer));
            let when = when.or(note).unwrap_or_default();
            rows.push([
                listing.node.clone(),
                name,
                issuer,
                minute(end),
                left(end.duration_since(now)),
                by.into(),
                when,
            ]);
        }
    }
    let mut text = table(["NODE", "CERTIFICATE", "ISSUER", "EXPIRES (UTC)", "LEFT", "RENEWED BY", "WHEN"], rows);
    let unlisted = list_first(MOST_NAMED, unlisted(listings));
    if !unlisted.is_empty() {
        text = format!("{text}\nThese nodes have yet to list theirs: {unlisted}\n");
    }
    text
}

fn left(time: SignedDuration) -> String {
    match (time.as_hours(), time.as_mins()) {
        _ if !time.is_positive() => "expired".into(),
        (hours @ 48.., _) => format!("{}d", hours / 24),
        (hours @ 2.., _) => format!("{hours}h"),
        (_, minutes) => format!("{minutes}m"),
    }
}

#[cfg(test)]
mod tests {
    use kubeturn_api::CertificateKind;

    use super::*;

    #[test]
    fn each_certificate_has_a_line_and_a_node_without_any_is_named() {
        let (now, day) = (Timestamp::UNIX_EPOCH, SignedDuration::from_hours(24));
        let lasting = |name, kind, days| Certificate {
            issuer: "kubernetes".into(),
            ..Certificate::new(name, kind, now - day * 10, now + day * days)
        };
        let certificates = vec![
            lasting("ca", CertificateKind::Authority, 400),
            lasting("kubelet.conf", CertificateKind::Kubelet, 90),
            lasting("kubelet-server", CertificateKind::SelfSigned, -1),
        ];
        let listings = [("w1", certificates), ("w2", Vec::new())].map(|(node, certificates)| Listing {
            node: node.into(),
            time: None,
            certificates,
        });
        let text = describe(&listings, Margins { leaves: None, authorities: Some(day * 365) }, now);
        let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let expected = [
            "w1 ca kubernetes 1971-02-05 00:00 400d kubeturn from 1970-02-05 00:00",
            "w1 kubelet.conf kubernetes 1970-04-01 00:00 90d kubelet from 1970-03-02 00:00",
            "w1 kubelet-server kubernetes 1969-12-31 00:00 expired nobody nothing checks it",
            "",
            "These nodes have yet to list theirs: w2",
        ];
        assert_eq!(lines[1..], expected);
    }
}
