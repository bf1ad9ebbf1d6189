//! Plans the rescue of a worker, which has no CA key and so needs a ticket. Writes nothing.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kubeturn_api::Component;
use kubeturn_core::certificates::copies;

use super::host::Host;
use super::joining;
use super::plan::{Judge, Plan};
use super::ticket::Ticket;

pub fn plan(host: &Host, ticket: Option<&Ticket>, now: Timestamp) -> Result<Plan> {
    let (files, judge, mut plan) = (&host.kubelet, Judge { now, is_wary: false }, Plan::default());
    let own = plan.draft.certificate(&files.kubeconfig).map(|stored| stored.der).unwrap_or_default();
    let authorities = host.authorities(&plan.draft);
    let Some(ticket) = ticket else {
        if judge.has_expired(&own) || authorities.iter().all(|copy| judge.has_expired(copy)) {
            bail!(
                "this worker's certificates have expired, and it has no key to issue new ones. Run kubeturn node rescue \
                 on a control-plane node, and then the command that it prints here"
            );
        }
        return Ok(plan);
    };

    plan.draft.spread(&ticket.authority, &host.holders())?;
    if !plan.draft.edits().is_empty() {
        let old = authorities.iter().find(|copy| copies::are_alike(copy, &ticket.authority)).context("no CA")?;
        plan.steps.push(format!("replace {}, by its longer-lived copy", judge.describe("ca", old)));
    }
    if judge.has_expired(&own) {
        joining::plan(&mut plan, host, ticket, &own, now)?;
    }
    if !plan.is_empty() {
        plan.restarts.insert(Component::Kubelet);
    }
    Ok(plan)
}
