//! The addons' stages. Each is rehearsed before the first cordon, changed after the workers, and undone on its own.

mod change;
mod core_dns;
mod kube_proxy;
mod record;
mod rehearsal;

use std::collections::BTreeSet;

use kubeturn_api::{Difference, PlanGroup, Settings};
use serde_json::json;

pub use record::{Addons, Change, Stage, Step};

use super::gate::Purpose;
use super::{Decision, Effect, Ledger, Pass, Policy, Progress, Snapshot, State};
use crate::addons::objects::Request;
use crate::addons::view::View;
use crate::addons::{Addon, corefile, dns};
use crate::document::published;
use crate::document::tree::{self, Path, Tree};
use crate::{drift, list, text};

/// The fields of its document that the settings set outright.
fn fields(addon: Addon, settings: &Settings) -> Tree {
    let mut fields = settings.kube_proxy.config.clone();
    if addon == Addon::CoreDns {
        fields = json!(settings.core_dns).as_object().cloned().unwrap_or_default();
        fields.retain(|key, _| ["corefile", "replicas", "resources"].contains(&key.as_str()));
    }
    fields
}

/// Whether a section of the spec says where outside names go.
fn directs_outside(asked: &serde_json::Value) -> bool {
    !asked["upstreams"].is_null() || !asked["corefile"].is_null()
}

/// The document that the settings ask for, given the one that is `live`.
fn wanted(addon: Addon, stage: &Stage, live: &Tree, settings: &Settings) -> Result<Tree, String> {
    let mut wanted = published::wanted(&stage.owned, live, &fields(addon, settings));
    if addon == Addon::CoreDns && settings.core_dns.corefile.is_none() {
        let found = corefile::withdraw(wanted.get("corefile").map(text).unwrap_or_default());
        wanted.insert("corefile".into(), corefile::edit(&found, &settings.core_dns)?.into());
    }
    // The API respells quantities.
    for (path, value) in tree::leaves(live) {
        if tree::get(&wanted, &path).is_some_and(|new| path[0] == "resources" && tree::same(new, Some(value))) {
            tree::set(&mut wanted, &path, Some(value.clone()));
        }
    }
    Ok(wanted)
}

fn differing(a: &Tree, b: &Tree) -> BTreeSet<Path> {
    // Null means the default, which need not be zero.
    let differs = |path: &Path| match [a, b].map(|side| tree::get(side, path).filter(|value| !value.is_null())) {
        [Some(x), Some(y)] => !tree::same(x, Some(y)),
        [x, y] => x != y,
    };
    [a, b].into_iter().flat_map(tree::leaves).map(|(path, _)| path).filter(differs).collect()
}

fn prefix(addon: Addon) -> &'static str {
    if addon == Addon::KubeProxy { "kubeProxy.config" } else { "coreDNS" }
}

/// As the spec names them.
fn named(addon: Addon, paths: &BTreeSet<Path>) -> Vec<String> {
    paths.iter().map(|path| format!("{}.{}", prefix(addon), path.join("."))).collect()
}

fn differences(addon: Addon, a: &Tree, b: &Tree) -> Vec<String> {
    named(addon, &differing(a, b))
}

/// What the addon has lost of the revision since it was applied.
pub(super) fn departures(addon: Addon, seen: &Snapshot, ledger: &Ledger) -> Vec<Difference> {
    let settings = &ledger.rollout.revision.settings;
    let is_settled =
        |stage: &&Stage| !stage.applied.is_null() && stage.applied == addon.asked(settings) && stage.change.is_none();
    let (Some(stage), Some(view)) = (ledger.addons.stages.get(&addon).filter(is_settled), seen.addons.get(&addon))
    else {
        return Vec::new();
    };
    let Ok(live) = view.document(addon) else { return Vec::new() };
    let found = match wanted(addon, stage, &live, settings) {
        Ok(wanted) => {
            let describe = |path: &Path| match path[0].as_str() {
                "corefile" => drift::in_text("coreDNS.corefile", text(&wanted["corefile"]), text(&live["corefile"])),
                _ => drift::leaf(prefix(addon), path, &wanted, &live),
            };
            differing(&live, &wanted).iter().map(describe).collect()
        }
        Err(why) => vec![Difference::new("coreDNS.corefile", "one that kubeturn can edit", &format!("not ({why})"))],
    };
    let writer = Some(view.last_writer().to_owned());
    found.iter().map(|difference| Difference { writer: writer.clone(), ..difference.at(addon.name()) }).collect()
}

fn overwritten(addon: Addon, view: &View, fields: &[String]) -> String {
    format!(
        "{} has changed {} in kube-system/{addon}, and kubeturn does not write over another client. Stop that, then set \
         the annotation {}; or take it out of the spec",
        view.last_writer(),
        list(fields),
        kubeturn_api::names::RETRY
    )
}

impl<'a> Pass<'a> {
    fn stage(&mut self, addon: Addon) -> &mut Stage {
        self.ledger.addons.stages.entry(addon).or_default()
    }

    fn view(&self, addon: Addon) -> Option<&'a View> {
        self.seen.addons.get(&addon)
    }

    fn request(&mut self, request: Request) {
        self.effects.push(Effect::Addon(request));
    }

    /// The live and the wanted document. `None` if the addon is as the revision asks, or is none of kubeturn's business.
    fn addon_work(&self, addon: Addon) -> Option<Result<(Tree, Tree), String>> {
        let settings = &self.ledger.rollout.revision.settings;
        let (asked, unused) = (addon.asked(settings), Stage::default());
        let stage = self.ledger.addons.stages.get(&addon).unwrap_or(&unused);
        if stage.applied == asked && !stage.is_due {
            return None;
        }
        Some(
            self.view(addon)?
                .document(addon)
                .and_then(|live| Ok((live.clone(), wanted(addon, stage, &live, settings)?))),
        )
    }

    /// kube-proxy reads its ConfigMap only when it starts, so a value that someone put there may not be in effect.
    fn must_restart(&self, addon: Addon) -> bool {
        let asked = addon.asked(&self.ledger.rollout.revision.settings);
        let is_new =
            !asked.is_null() && self.ledger.addons.stages.get(&addon).is_none_or(|stage| stage.applied != asked);
        addon == Addon::KubeProxy && is_new && self.view(addon).is_some_and(View::is_hand_edited)
    }

    /// `None` if the revision leaves it as it is.
    pub(super) fn addon_plan(&self, addon: Addon) -> Option<PlanGroup> {
        let (before, after) = self.addon_work(addon)?.ok()?;
        let paths = differing(&before, &after);
        let describe = |path: &Path| match path[0].as_str() {
            "corefile" => drift::by_line("coreDNS.corefile", text(&after["corefile"]), text(&before["corefile"])),
            _ => vec![drift::leaf(prefix(addon), path, &after, &before)],
        };
        let restarts = self.must_restart(addon) || paths.iter().any(|path| path[0] != "replicas");
        (restarts || !paths.is_empty()).then(|| PlanGroup {
            stage: addon.name().into(),
            changes: drift::first_changes(paths.iter().flat_map(describe).collect()),
            restarts: restarts.then(|| addon.name().into()).into_iter().collect(),
            ..PlanGroup::default()
        })
    }

    /// `None` once the addons that the spec names are there.
    pub(super) fn missing_addon(&self, settings: &Settings) -> Option<Progress> {
        Addon::ALL.into_iter().filter(|addon| !addon.asked(settings).is_null()).find_map(|addon| {
            let why = self.view(addon)?.document(addon).err()?;
            Some(Progress::stalled("UnsupportedCluster", format!("{} is set, but {why}", addon.section())))
        })
    }

    /// The control plane and the workers are done, and `rest` is what they have to say.
    pub(super) fn roll_addons(&mut self, policy: &Policy, mut rest: Decision) -> Decision {
        for addon in Addon::ALL {
            if let Some(progress) = self.roll_addon(addon, policy) {
                return progress.into();
            }
        }
        if let Some(mut decision) = self.roll_encryption(policy) {
            // A webhook can hold it up for days.
            if self.ledger.campaign.rest.is_some() {
                decision.progress = self.answer_drift(decision.progress);
            }
            return decision;
        }
        let revision = self.ledger.rollout.revision.id.clone();
        if self.ledger.addons.revision != revision {
            self.ledger.addons.revision = revision;
            self.ledger.record_ending("Applied", self.seen.now);
        }
        if rest.progress.state == State::Ready {
            let notes = self.ledger.addons.stages.values().flat_map(|stage| &stage.notes).cloned();
            rest.progress =
                Addon::ALL.into_iter().find_map(|addon| self.stragglers(addon)).unwrap_or(rest.progress.and(notes));
        }
        rest.progress = self.answer_drift(rest.progress);
        rest
    }

    fn roll_addon(&mut self, addon: Addon, policy: &Policy) -> Option<Progress> {
        if let Some(failure) = self.ledger.addons.stages.get(&addon).and_then(|stage| stage.failure.as_ref()) {
            return Some(Progress::stalled(&failure.reason, &failure.message));
        }
        match self.addon_work(addon)? {
            // It has been removed from the cluster, and the spec no longer names it.
            Err(_) if addon.asked(&self.ledger.rollout.revision.settings).is_null() => {
                self.ledger.addons.stages.remove(&addon);
                return None;
            }
            Err(why) => self.fail_addon(addon, "Refused", &why),
            Ok((before, after)) => {
                if let Some(wait) =
                    self.hold_back(Purpose::Change).or_else(|| self.rehearse_addon(addon, &before, &after))
                {
                    return Some(wait);
                } else if self.stage(addon).failure.is_none() {
                    self.begin_change(addon, before, after, policy);
                    return self.drive_addons().or_else(|| self.roll_addon(addon, policy));
                }
            }
        }
        self.stage(addon).failure.as_ref().map(|failure| Progress::stalled(&failure.reason, &failure.message))
    }

    /// The nodes that were down when an addon was changed.
    fn stragglers(&self, addon: Addon) -> Option<Progress> {
        self.ledger.addons.stages.get(&addon).filter(|stage| !stage.applied.is_null())?;
        let view = self.view(addon)?;
        let count = |field: &str| view.workload["status"][field].as_u64().unwrap_or(0);
        let behind = count("currentNumberScheduled").saturating_sub(count("updatedNumberScheduled"));
        let down = self.seen.all_nodes().filter(|node| !node.is_ready()).map(|node| &node.name);
        let down = super::workers::some(down);
        (behind > 0 && !down.is_empty())
            .then(|| Progress::working("NodeDown", format!("{addon} restarts on these nodes when they return: {down}")))
    }

    /// Before the control plane has committed, this stops the whole rollout.
    fn fail_addon(&mut self, addon: Addon, reason: &str, why: &str) {
        if self.ledger.applied.id == self.ledger.rollout.revision.id {
            self.stage(addon).failure =
                Some(record::Failure { reason: reason.into(), message: format!("{addon}: {why}") });
            self.ledger.record_ending(reason, self.seen.now);
        } else {
            self.fail(addon.name(), reason, why);
        }
    }

    fn dns_checks(&self) -> Vec<dns::Check> {
        let domain =
            self.seen.kubeadm.as_ref().ok().and_then(|stored| stored.config["networking"]["dnsDomain"].as_str());
        dns::checks(&self.ledger.rollout.revision.settings.core_dns, domain.unwrap_or("cluster.local"))
    }
}
