//! A wrong clock looks just like expired certificates, and would be written into the new ones.

use std::path::Path;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use kubeturn_core::text;

use super::host::{Host, cluster_in};
use super::ticket::Ticket;
use crate::host::http::Http;
use crate::layout;
use crate::pki::catalog::LEAVES;
use crate::pki::draft::Draft;
use crate::pki::issue;
use crate::pki::store::StoredCertificate;

/// As much as kubeadm backdates a certificate by.
const SLACK: SignedDuration = SignedDuration::from_mins(5);

/// What is known of the time from elsewhere.
#[derive(Default)]
struct Evidence {
    /// When each certificate on the node begins.
    beginnings: Vec<(String, Timestamp)>,
    /// What API servers say that it is now.
    servers: Vec<(String, Timestamp)>,
    /// From when to when the ticket lasts.
    ticket: Option<(Timestamp, Timestamp)>,
}

pub async fn check(host: &Host, ticket: Option<&Ticket>, now: Timestamp) -> Result<()> {
    let evidence = Evidence {
        beginnings: beginnings(host),
        servers: ask_servers(host).await,
        ticket: ticket.map(Ticket::validity).transpose()?,
    };
    let Some(why) = doubt(&evidence, now) else { return Ok(()) };
    bail!(
        "this host's clock says {now:.0}, but {why}. Nothing was written. Set the clock, or if it is right pass --trust-clock"
    )
}

fn doubt(evidence: &Evidence, now: Timestamp) -> Option<String> {
    if let Some((name, start)) = evidence.beginnings.iter().find(|(_, start)| *start > now + SLACK) {
        return Some(format!("{name} was issued at {start}"));
    }
    if let Some((url, time)) = evidence.servers.iter().find(|(_, time)| time.duration_since(now).abs() > SLACK) {
        return Some(format!("the API server at {url} says {time}"));
    }
    let (start, end) = evidence.ticket?;
    if now < start {
        Some(format!("the ticket was issued after {start}"))
    } else if now > end {
        Some(format!(
            "the ticket lasts only until {end}; for a new one, run node rescue without it on a control-plane node"
        ))
    } else {
        None
    }
}

fn beginnings(host: &Host) -> Vec<(String, Timestamp)> {
    let leaves = host.pki.iter().flat_map(|pki| LEAVES.iter().map(|entry| entry.path(pki)));
    let beginning = |path: &Path| {
        let stored = StoredCertificate::read(path).ok()?;
        Some((stored.path.display().to_string(), issue::validity(&stored.der).ok()?.0))
    };
    leaves.chain(host.holders()).filter_map(|path| beginning(&path)).collect()
}

/// A server tells the time even with an expired certificate, and to a caller whom it refuses.
async fn ask_servers(host: &Host) -> Vec<(String, Timestamp)> {
    let ask = async |kubeconfig: &Path| {
        let url = text(&cluster_in(&Draft::default(), kubeconfig).ok()?["server"]).to_owned();
        let time = Http::unverified(&url).ok()?.time().await?;
        Some((url, time))
    };
    let (own, admins) = tokio::join!(ask(&host.kubelet.kubeconfig), ask(Path::new(layout::ADMIN_KUBECONFIG)));
    own.into_iter().chain(admins).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_doubted_when_a_certificate_a_server_or_the_ticket_disagrees() {
        let now = Timestamp::UNIX_EPOCH;
        let after = |minutes| now + SignedDuration::from_mins(minutes);
        let begins = |minutes| Evidence { beginnings: vec![("a.crt".into(), after(minutes))], ..Evidence::default() };
        let server = |minutes| Evidence { servers: vec![("lb".into(), after(minutes))], ..Evidence::default() };
        let ticket = |minutes| Evidence { ticket: Some((after(minutes), after(minutes + 125))), ..Evidence::default() };
        for evidence in [Evidence::default(), begins(-999), begins(4), server(-4), server(4), ticket(-120), ticket(0)] {
            assert_eq!(doubt(&evidence, now), None);
        }
        let cases = [
            (begins(6), "a.crt was issued"),
            (server(6), "at lb says"),
            (server(-6), "at lb says"),
            (ticket(1), "issued after"),
            (ticket(-126), "lasts only until"),
        ];
        for (evidence, words) in cases {
            assert!(doubt(&evidence, now).unwrap().contains(words), "{words}");
        }
    }
}
