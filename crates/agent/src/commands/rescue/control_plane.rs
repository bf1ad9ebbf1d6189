//! Plans the rescue of a control-plane node, which has the CAs' keys. Writes nothing.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::Component;
use kubeturn_core::certificates::{authorities, copies, expiry};
use kubeturn_core::yaml;
use serde_json::{Value, json};

use super::host::Host;
use super::joining;
use super::plan::{Judge, Plan};
use super::ticket::Ticket;
use crate::layout;
use crate::pki::catalog::{AUTHORITIES, CLUSTER, Ca, ETCD, LEAVES, LOOPBACK, NOT_OURS};
use crate::pki::handshake;
use crate::pki::issue::{self, Term};
use crate::pki::store::StoredCertificate;

struct Planner<'a> {
    host: &'a Host,
    pki: &'a Path,
    judge: Judge,
    plan: Plan,
}

pub async fn plan(host: &Host, pki: &Path, ticket: Option<&Ticket>, now: Timestamp) -> Result<Plan> {
    let judge = Judge { now, is_wary: ticket.is_some() || has_any_expired(host, pki, now) };
    let mut planner = Planner { host, pki, judge, plan: Plan::default() };
    let has_etcd = layout::manifest(Component::Etcd).exists();
    for ca in AUTHORITIES.iter().filter(|ca| pki.join(ca.file).exists()) {
        let given = ticket.filter(|_| *ca == CLUSTER).map(|ticket| ticket.authority.as_slice());
        planner.revive_authority(ca, given, has_etcd || *ca != ETCD)?;
    }
    planner.renew_leaves(has_etcd)?;
    planner.renew_kubelet()?;
    planner.replace_loopback().await;
    let mut plan = planner.plan;
    // That also ends its back-off for the pods that have been crashing.
    if !plan.is_empty() {
        plan.restarts.insert(Component::Kubelet);
    }
    Ok(plan)
}

fn has_any_expired(host: &Host, pki: &Path, now: Timestamp) -> bool {
    let judge = Judge { now, is_wary: false };
    let paths = LEAVES.iter().map(|entry| entry.path(pki)).chain(host.holders());
    paths.filter_map(|path| StoredCertificate::read(&path).ok()).any(|stored| judge.has_expired(&stored.der))
}

impl Planner<'_> {
    /// Leaves no copy of the CA on the node that is due. `given` is the copy that the first node has.
    fn revive_authority(&mut self, ca: &Ca, given: Option<&[u8]>, is_own: bool) -> Result<()> {
        let (path, draft) = (self.pki.join(ca.file), &self.plan.draft);
        let own = draft.certificate(&path)?.der;
        let mut due = self.host.authorities(draft);
        due.retain(|copy| copies::are_alike(copy, &own) && self.judge.is_due(copy));
        let Some(old) = due.first() else { return Ok(()) };
        let new = match [given, Some(&own[..])].into_iter().flatten().find(|copy| !self.judge.is_due(copy)) {
            Some(lasting) => Ok(lasting.to_vec()),
            None if is_own => {
                draft.authority(&path).and_then(|it| it.extend(self.judge.now + authorities::DEFAULT_LIFETIME))
            }
            None => Err(anyhow::anyhow!(NOT_OURS)),
        };
        match new {
            Ok(new) => {
                self.plan.draft.spread(&new, &self.host.holders())?;
                let (what, end) = (self.judge.describe(ca.name, old), issue::validity(&new)?.1);
                self.plan.steps.push(format!("extend {what}, until {end} with the same key"));
                self.plan.restarts.extend(authorities::readers(ca.name));
                self.plan.revives_cluster_ca |= *ca == CLUSTER;
            }
            Err(error) => self.note_obstacle(ca.name, old, &error),
        }
        Ok(())
    }

    /// They were issued together, so if one is due the others are not far behind.
    fn renew_leaves(&mut self, has_etcd: bool) -> Result<()> {
        let mut leaves = Vec::new();
        for entry in LEAVES.iter().filter(|entry| entry.path(self.pki).exists()) {
            leaves.push((entry, self.plan.draft.certificate(&entry.path(self.pki))?.der));
        }
        let mut renewable = Vec::new();
        for (entry, der) in leaves {
            let trial = if has_etcd || !entry.is_etcds() {
                self.reissue(&entry.authority, &der)
            } else {
                Err(anyhow::anyhow!(NOT_OURS))
            };
            match trial {
                Ok(new) => renewable.push((entry, der, new)),
                Err(error) => self.note_obstacle(entry.name, &der, &error),
            }
        }
        if !renewable.iter().any(|(_, old, _)| self.judge.is_due(old)) {
            return Ok(());
        }
        for (entry, old, new) in renewable {
            // A leaf that lasts longer than a new one would was made so on purpose.
            if issue::validity(&new)?.1 <= issue::validity(&old)?.1 {
                continue;
            }
            let stored = self.plan.draft.certificate(&entry.path(self.pki))?;
            self.plan.draft.replace_certificate(&stored, &new)?;
            self.plan.steps.push(format!("renew {}", self.judge.describe(entry.name, &old)));
            // etcd and the API server reload theirs, but the latter takes minutes for its client certificates.
            let is_late =
                entry.reader == Component::ApiServer && !entry.is_kubeconfig() && self.judge.has_expired(&old);
            if entry.reader > Component::ApiServer || is_late {
                self.plan.restarts.insert(entry.reader);
            }
        }
        Ok(())
    }

    fn renew_kubelet(&mut self) -> Result<()> {
        let files = &self.host.kubelet;
        // Kubernetes' own advice for an expired one is to delete it, and with it goes the node's name.
        let Ok(mut stored) = self.plan.draft.certificate(&files.kubeconfig) else {
            let ticket = Ticket::issue(&self.plan.draft, self.pki, self.judge.now)?;
            return joining::plan(&mut self.plan, self.host, &ticket, &[], self.judge.now);
        };
        if !self.judge.is_due(&stored.der) {
            return Ok(());
        }
        // An embedded certificate wins over the one that the kubelet rotates, and would stop it again in a year.
        if stored.is_embedded() && files.rotated.exists() {
            let text =
                refer_to(&stored.text, &files.rotated).with_context(|| files.kubeconfig.display().to_string())?;
            self.plan.draft.set(&files.kubeconfig, text)?;
            self.plan.steps.push(format!("point {} at {}", files.kubeconfig.display(), files.rotated.display()));
            stored = self.plan.draft.certificate(&files.kubeconfig)?;
        }
        if !self.judge.is_due(&stored.der) {
            return Ok(());
        }
        match self.reissue(&CLUSTER, &stored.der) {
            Ok(new) => {
                self.plan.draft.replace_certificate(&stored, &new)?;
                self.plan
                    .steps
                    .push(format!("renew {}", self.judge.describe("the kubelet's certificate", &stored.der)));
            }
            Err(error) => self.note_obstacle("kubelet.conf", &stored.der, &error),
        }
        Ok(())
    }

    /// Only a restart replaces the certificate with which the API server calls itself.
    async fn replace_loopback(&mut self) {
        let Some(server) = self.host.server else { return };
        if let Some(der) = handshake::loopback(&server.to_string()).await
            && self.judge.has_expired(&der)
        {
            self.plan.steps.push(format!("replace {}", self.judge.describe(LOOPBACK, &der)));
            self.plan.restarts.insert(Component::ApiServer);
        }
    }

    /// It keeps its beginning, so that it still works if this host's clock turns out to be ahead.
    fn reissue(&self, ca: &Ca, old: &[u8]) -> Result<Vec<u8>> {
        let lifetime = expiry::lifetime(&Value::Null);
        let term = Term { start: issue::validity(old)?.0, now: self.judge.now, lifetime };
        self.plan.draft.authority(&self.pki.join(ca.file))?.reissue(old, &issue::names(old)?, term)
    }

    fn note_obstacle(&mut self, name: &str, der: &[u8], error: &anyhow::Error) {
        if self.judge.has_expired(der) {
            self.plan.obstacles.insert(name.into(), format!("{error:#}"));
        }
    }
}

/// The kubeconfig with its embedded certificates and keys replaced by this file, which holds both.
fn refer_to(kubeconfig: &str, file: &Path) -> Result<String> {
    let mut config = yaml::parse(kubeconfig)?;
    for entry in config["users"].as_array_mut().into_iter().flatten() {
        entry["user"] = json!({"client-certificate": file, "client-key": file});
    }
    Ok(yaml::rewrite(kubeconfig, &config)?)
}
