//! What a revision asks of an addon, and how that differs from what the addon has.

use std::collections::BTreeSet;

use kubeturn_api::{DIFF_LIMIT, Diff, Difference, PlanGroup, Settings};
use serde_json::{Value, json};

use super::template;
use crate::addons::patched::{Edit, TemplateChange};
use crate::addons::view::View;
use crate::addons::{Addon, corefile};
use crate::document::published;
use crate::document::tree::{self, Path, Tree};
use crate::guards::Finding;
use crate::revision::hash;
use crate::rollout::ledger::{AddonRecord, Ledger};
use crate::rollout::snapshot::Snapshot;
use crate::{diffs, drift, text};

/// The way from the addon's live document and pod template to the wanted ones.
pub struct Work {
    pub before: Tree,
    pub after: Tree,
    /// Those of `after` that the settings set outright.
    pub fields: Tree,
    pub template: TemplateChange,
    /// Even if nothing differs.
    pub must_restart: bool,
    /// A hash of all that a rehearsal tries. It is empty for work that changes nothing: that passes with no canary, which
    /// says nothing of a later restart with the same document.
    pub candidate: String,
}

impl Work {
    fn new(
        addon: Addon,
        record: &AddonRecord,
        view: &View,
        settings: &Settings,
        must_restart: bool,
    ) -> Result<Self, String> {
        let before = view.document(addon)?;
        let (after, fields) = (wanted(addon, record, &before, settings)?, fields(addon, settings)?);
        let template = TemplateChange::plan(addon, &view.template(), &record.patched, addon.patches(settings))?;
        let mut work = Self { before, after, fields, template, must_restart, candidate: String::new() };
        if work.is_needed() {
            let tried = if work.template.is_empty() { json!(work.after) } else { json!([work.after, work.template]) };
            work.candidate = hash(tried);
        }
        // Its rehearsal has the API server's spelling.
        if let Some(rehearsal) =
            record.rehearsal.as_ref().filter(|it| !it.candidate.is_empty() && it.candidate == work.candidate)
        {
            work.template.clone_from(&rehearsal.template);
        }
        Ok(work)
    }

    pub fn is_needed(&self) -> bool {
        self.must_restart || !self.template.edits.is_empty() || !differing(&self.before, &self.after).is_empty()
    }
}

pub enum Need {
    /// The addon is as the revision asks, or is none of kubeturn's business.
    Nothing,
    Work(Box<Work>),
    /// It has been removed from the cluster, and the spec no longer names it.
    Gone,
    Impossible(String),
}

/// Whether the addon has been given what the revision asks, and is not due to get it again.
pub fn is_applied(ledger: &Ledger, addon: Addon) -> bool {
    let asked = addon.asked(&ledger.rollout.revision.settings);
    match ledger.addons.stages.get(&addon) {
        Some(record) => record.applied == asked && !record.is_due,
        None => asked.is_null(),
    }
}

/// `to_restart` are the addons that a campaign's phase reaches.
pub fn need(seen: &Snapshot, ledger: &Ledger, addon: Addon, to_restart: &[Addon]) -> Need {
    let settings = &ledger.rollout.revision.settings;
    let (asked, unused) = (addon.asked(settings), AddonRecord::default());
    let record = ledger.addons.stages.get(&addon).unwrap_or(&unused);
    let Some(view) = seen.addons.get(&addon) else { return Need::Nothing };
    if is_applied(ledger, addon) {
        return Need::Nothing;
    }
    // kube-proxy reads its ConfigMap only when it starts, so a value that someone put there may not be in effect.
    let is_new = !asked["config"].is_null() && record.applied["config"] != asked["config"];
    let must_restart = (addon == Addon::KubeProxy && is_new && view.is_hand_edited()) || to_restart.contains(&addon);
    match Work::new(addon, record, view, settings, must_restart) {
        Ok(work) => Need::Work(Box::new(work)),
        Err(_) if asked.is_null() => Need::Gone,
        Err(why) => Need::Impossible(why),
    }
}

/// The fields of its document that the settings set outright.
fn fields(addon: Addon, settings: &Settings) -> Result<Tree, String> {
    if addon == Addon::KubeProxy {
        return Ok(settings.kube_proxy.config.clone());
    }
    let mut fields = json!(settings.core_dns).as_object().cloned().unwrap_or_default();
    fields.retain(|key, _| ["replicas", "resources"].contains(&key.as_str()));
    fields.extend(corefile::whole(&settings.core_dns)?.map(|text| ("corefile".into(), text.into())));
    Ok(fields)
}

/// A setting that a DNS cache keeps from pods, unless that is waived.
pub fn bypassed_by_cache(ledger: &Ledger, view: &View) -> Option<Finding> {
    let findings = view.cache.as_ref()?.guard(&ledger.rollout.revision.settings.core_dns, &view.service);
    findings.into_iter().find(|finding| !finding.is_waived(&ledger.rollout.accept_risks))
}

/// Whether a section of the spec says where outside names go.
pub fn directs_outside(asked: &Value) -> bool {
    !asked["upstreams"].is_null() || !asked["corefile"].is_null()
}

/// The document that the settings ask for, given the one that is `live`.
fn wanted(addon: Addon, record: &AddonRecord, live: &Tree, settings: &Settings) -> Result<Tree, String> {
    let mut wanted = published::wanted(&record.owned, live, &fields(addon, settings)?);
    if addon == Addon::CoreDns && settings.core_dns.corefile.is_none() {
        let found = corefile::withdraw(wanted.get("corefile").map(text).unwrap_or_default());
        let edited = corefile::edit(&found, &settings.core_dns);
        wanted.insert("corefile".into(), edited.map_err(|why| format!("{why}. Or set coreDNS.corefile"))?.into());
    }
    // The API respells quantities.
    for (path, value) in tree::leaves(live) {
        if path[0] == "resources" && tree::get(&wanted, &path).is_some_and(|new| tree::same(new, Some(value))) {
            tree::set(&mut wanted, &path, Some(value.clone()));
        }
    }
    Ok(wanted)
}

pub fn differing(a: &Tree, b: &Tree) -> BTreeSet<Path> {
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
pub fn named(addon: Addon, paths: &BTreeSet<Path>) -> Vec<String> {
    paths.iter().map(|path| format!("{}.{}", prefix(addon), path.join("."))).collect()
}

/// A sentence that names the fields of a change that has failed.
pub fn blame(addon: Addon, before: &Tree, after: &Tree, edits: &[Edit]) -> String {
    let mut fields = named(addon, &differing(before, after));
    fields.extend(edits.iter().map(|edit| template::name(addon, edit)));
    crate::fields::blame(&fields)
}

/// What the addon has lost of the revision since it was applied.
pub fn drift(seen: &Snapshot, ledger: &Ledger, addon: Addon) -> Vec<Difference> {
    let settings = &ledger.rollout.revision.settings;
    let (Some(record), Some(view)) = (ledger.addons.stages.get(&addon), seen.addons.get(&addon)) else {
        return Vec::new();
    };
    let is_settled = !record.applied.is_null() && record.applied == addon.asked(settings) && record.change.is_none();
    if !is_settled {
        return Vec::new();
    }
    let writer = Some(view.last_writer().to_owned());
    let found = differences(addon, record, view, settings);
    found.iter().map(|difference| Difference { writer: writer.clone(), ..difference.at(addon.name()) }).collect()
}

fn differences(addon: Addon, record: &AddonRecord, view: &View, settings: &Settings) -> Vec<Difference> {
    let Ok(live) = view.document(addon) else { return Vec::new() };
    let mut found = match wanted(addon, record, &live, settings) {
        Ok(wanted) => {
            let describe = |path: &Path| match path[0].as_str() {
                "corefile" => drift::in_text("coreDNS.corefile", text(&wanted["corefile"]), text(&live["corefile"])),
                _ => drift::leaf(prefix(addon), path, &wanted, &live),
            };
            differing(&live, &wanted).iter().map(describe).collect()
        }
        Err(why) => vec![Difference::new("coreDNS.corefile", "one that kubeturn can edit", &format!("not ({why})"))],
    };
    match TemplateChange::plan(addon, &view.template(), &record.patched, addon.patches(settings)) {
        Ok(change) => found.extend(change.edits.iter().map(|edit| template::difference(addon, edit))),
        Err(why) => {
            let field = format!("{}.template", addon.section());
            found.push(Difference::new(&field, "one that the patches fit", &format!("not ({why})")));
        }
    }
    found
}

/// `None` if the revision leaves the addon as it is.
pub fn plan(seen: &Snapshot, ledger: &Ledger, addon: Addon) -> Option<PlanGroup> {
    let Need::Work(work) = need(seen, ledger, addon, &[]) else { return None };
    if !work.is_needed() {
        return None;
    }
    let Work { before, after, must_restart, template: TemplateChange { edits, .. }, .. } = &*work;
    let paths = differing(before, after);
    let describe = |path: &Path| match path[0].as_str() {
        "corefile" => Difference::new("coreDNS.corefile", "new content", "its present content"),
        _ => drift::leaf(prefix(addon), path, after, before),
    };
    let [old, new] = [before, after].map(|document| document.get("corefile").map(text).unwrap_or_default());
    let changes = paths.iter().map(describe).chain(edits.iter().map(|edit| template::difference(addon, edit)));
    let diffs: Vec<_> =
        diffs::of_text("coreDNS.corefile", old, new).into_iter().chain(template::diff(addon, edits)).collect();
    let restarts = *must_restart || !edits.is_empty() || paths.iter().any(|path| path[0] != "replicas");
    Some(PlanGroup {
        stage: addon.name().into(),
        changes: drift::first_changes(changes.collect()),
        diffs: Diff::fit(&diffs, DIFF_LIMIT),
        restarts: if restarts { vec![addon.name().into()] } else { Vec::new() },
        ..PlanGroup::default()
    })
}
