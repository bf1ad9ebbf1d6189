//! The encryption campaign's tasks, which run between two of its phases and restart nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Batch, CampaignTask, KeyOrder, KeyReport, KeyState, MOST_KEYS, one_line};
use kubeturn_core::encryption::storage::refuser;
use kubeturn_core::{items, text};
use tokio::time::{Instant, MissedTickBehavior};

use super::configuration::Configuration;
use super::etcd_folder::EtcdFolder;
use super::{purge, store};
use crate::host::control_plane::ControlPlane;
use crate::host::http::Http;

/// Fifty a second. Each one wakes every watcher of Secrets.
const PACE: Duration = Duration::from_millis(20);
/// How often status moves, and how much a crash repeats.
const BATCH_TIME: Duration = Duration::from_secs(10);
/// With it, no Secret's content comes back from the API.
const METADATA: &str = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata";

pub async fn perform(node: &ControlPlane, order: &KeyOrder, attempt: u64) -> Result<KeyReport> {
    let present = Configuration::read(node)?;
    let mut report = KeyReport { state: present.state(node, order).await?, ..KeyReport::default() };
    match order.task.as_ref().context("the order names no campaign task")? {
        CampaignTask::Rotation(_) | CampaignTask::Upgrade(_) => {}
        CampaignTask::RollCall if order.keyring.reads.is_empty() => {}
        CampaignTask::RollCall => {
            let leases = EtcdFolder::open("masterleases")?.page("").await?.entries.into_iter();
            report.servers = leases.map(|(address, _)| address).take(MOST_KEYS).collect();
        }
        CampaignTask::Generate { version, recipients } => {
            // Nothing begins that could not be confirmed.
            secrets(&node.admin().await?).await?;
            let (name, secret) = store::generate(*version)?;
            report.sealed = recipients.iter().map(|to| store::seal(&name, &secret, to)).collect::<Result<_>>()?;
        }
        CampaignTask::Seal(wanted) => {
            for (name, recipient) in wanted {
                report.sealed.push(store::seal(name, &present.secret(name, order)?, recipient)?);
            }
        }
        CampaignTask::Rewrite { from } => {
            let has_keyring = report.state.is_loaded && report.state.keyring == order.keyring;
            ensure!(has_keyring, "its API server does not have the keys that Secrets are to be rewritten with");
            report.batch = Some(rewrite(&node.admin().await?, &report.state, from).await?);
        }
        CampaignTask::Purge => report.leftover = purge::purge(node, attempt).await?,
    }
    Ok(report)
}

/// Looking in the wrong place would pass for proof that no Secret needs a key.
async fn secrets(admin: &Http) -> Result<EtcdFolder> {
    let listed = admin.get("/api/v1/secrets?limit=1", &[("accept".into(), format!("{METADATA}List"))]).await;
    // A list also fails if its first Secret cannot be decrypted, and then there is one.
    let listed = listed.context("cannot list the Secrets")?;
    let has_none = listed.is_ok() && items(&listed.json()["items"]).is_empty();
    let stored = EtcdFolder::open("secrets")?;
    let is_empty = stored.page("").await?.entries.is_empty();
    ensure!(has_none || !is_empty, "etcd has no Secrets where the API server's flags say that they are");
    Ok(stored)
}

async fn rewrite(admin: &Http, state: &KeyState, from: &str) -> Result<Batch> {
    let stored = secrets(admin).await?;
    let mut batch = Batch::default();
    let mut next = Some(from.to_owned());
    let started = Instant::now();
    let mut ticks = tokio::time::interval(PACE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Some(cursor) = next {
        let page = stored.page(&cursor).await?;
        for (name, key) in page.entries {
            if started.elapsed() > BATCH_TIME && name != from {
                return Ok(Batch { next: Some(name), ..batch });
            } else if key == state.keyring.writes {
                continue;
            }
            batch.retired.extend(key.filter(|key| state.holds.contains(key) && !state.keyring.reads.contains(key)));
            ticks.tick().await;
            match touch(admin, &name).await {
                Ok(()) => batch.rewritten += 1,
                Err(error) => {
                    batch.left += 1;
                    batch.obstacle.get_or_insert_with(|| one_line(&format!("{name}: {error:#}")));
                }
            }
        }
        next = page.next;
    }
    Ok(batch)
}

/// The API server stores anew what it would now encrypt differently, even for an empty patch. That has no
/// resourceVersion to conflict on, overwrites nobody's edit and is allowed on an immutable Secret.
async fn touch(admin: &Http, name: &str) -> Result<()> {
    let (namespace, name) = name.split_once('/').context("it has no namespace")?;
    let answer = admin.patch(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"), "{}", METADATA).await?;
    let is_gone = answer.status == 404 && answer.json()["details"]["kind"] == "secrets";
    ensure!(answer.is_ok() || is_gone, "{} {}", answer.status, refuser(text(&answer.json()["message"])));
    Ok(())
}
