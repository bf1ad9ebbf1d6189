//! Has the kubelet join again with a ticket, under the name that it has.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_core::yaml;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::host::{Host, cluster_in};
use super::plan::{Judge, Plan};
use super::ticket::{self, Ticket};
use crate::pki::issue;
use crate::pki::store::StoredCertificate;

/// The kubelet asks again at least twice a minute, and a controller manager may have yet to take the lead.
const PATIENCE: Duration = Duration::from_mins(3);

/// `own` is the kubelet's certificate, or empty.
pub fn plan(plan: &mut Plan, host: &Host, ticket: &Ticket, own: &[u8], now: Timestamp) -> Result<()> {
    let (files, judge, (_, end)) = (&host.kubelet, Judge { now, is_wary: false }, ticket.validity()?);
    ensure!(
        now < end,
        "the ticket expired at {end}; for a new one, run node rescue without it on a control-plane node"
    );
    let path = files.bootstrap_kubeconfig.clone();
    let path = path.context("the kubelet has no --bootstrap-kubeconfig, so it cannot join again by itself")?;
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": ticket::USER, "cluster": cluster_in(&plan.draft, &files.kubeconfig)?}],
        "users": [{"name": ticket::USER, "user": ticket.credentials()}],
        "contexts": [{"name": ticket::USER, "context": {"cluster": ticket::USER, "user": ticket::USER}}],
        "current-context": ticket::USER,
    });
    let what = if own.is_empty() { "its missing certificate".into() } else { judge.describe("its certificate", own) };
    plan.steps.push(format!("have the kubelet replace {what}, by way of {}", path.display()));
    plan.bootstrap = Some((path, yaml::emit(&config)?));
    Ok(())
}

/// Removes the ticket from the host once it has done its work, also if that was an earlier run's.
pub async fn finish(host: &Host, say: &dyn Fn(&str)) -> Result<()> {
    let Some(bootstrap) = &host.kubelet.bootstrap_kubeconfig else { return Ok(()) };
    if !fs::read_to_string(bootstrap).is_ok_and(|text| text.contains(ticket::USER)) {
        return Ok(());
    }
    say("Waiting for the kubelet to get its certificate, which needs a rescued majority of the control plane.");
    let deadline = Instant::now() + PATIENCE;
    while !has_own_certificate(host) {
        ensure!(
            Instant::now() < deadline,
            "the kubelet has no certificate yet. It keeps asking for as long as the ticket lasts; see journalctl -u \
             kubelet. Run this again later to remove the ticket"
        );
        sleep(Duration::from_millis(500)).await;
    }
    fs::remove_file(bootstrap).with_context(|| format!("cannot remove {}", bootstrap.display()))?;
    say("The kubelet has a new certificate, and the ticket is removed from this host.");
    Ok(())
}

/// A kubelet that has none at all stores the ticket's in its place for a moment.
fn has_own_certificate(host: &Host) -> bool {
    let Ok(stored) = StoredCertificate::read(&host.kubelet.kubeconfig) else { return false };
    let is_a_nodes = issue::parties(&stored.der).is_ok_and(|(subject, _)| subject.starts_with("system:node:"));
    is_a_nodes && !Judge { now: Timestamp::now(), is_wary: false }.has_expired(&stored.der)
}
