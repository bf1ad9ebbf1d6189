//! Works out the kubelet's new files, and whether they may go ahead. Writes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kubeturn_api::{Component, Difference, KubeletSpec, Order, Outcome, Task};
use kubeturn_core::document::published;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::admission::{self, Load, Staying};
use kubeturn_core::kubelet::own_flags::{self, Edit, Taken};
use kubeturn_core::kubelet::{self, disturbance, guards, unit};
use kubeturn_core::{drift, text, upgrade, yaml};
use serde_json::Value;

use super::{facts, inspect};
use crate::changes::{NewKubelet, Plan};
use crate::host::kubelet::service;
use crate::host::kubelet::setup::{Setup, read_if_there};
use crate::host::preflight;
use crate::layout::{KUBELET_CONFIG, KUBELET_DROP_INS, KUBELET_FLAGS};
use crate::transaction::{FailedAttempt, FileChange, FileKind, KubeletRecord, KubeletRestart, Record, restarted};

const FILE: &str = "90-kubeturn.conf";

pub struct KubeletPlan {
    pub(super) before: Setup,
    pub(super) after: Setup,
    /// The systemd drop-in last, so that the kubelet never starts before its folder is there.
    pub files: Vec<FileChange>,
    pub owned: KubeletRecord,
    pub restart: KubeletRestart,
    pub disturbs_pods: bool,
}

impl KubeletPlan {
    pub fn changes(&self) -> Vec<Difference> {
        drift::between_kubelets(&self.before.layers, &self.after.layers)
    }
}

/// `None` if kubeturn has never had a say in this kubelet and wants none.
pub async fn plan(order: &Order, committed: &Record, others: &Plan) -> Result<Option<KubeletPlan>, FailedAttempt> {
    let new = others.new_kubelet.as_ref();
    let must_restart = new.is_some() || !others.restarts_kubelet_for.is_empty();
    let (spec, earlier) = (&order.settings.kubelet, committed.kubelet.clone().unwrap_or_default());
    let is_untouched = earlier.drop_in.is_none() && earlier.taken.is_empty() && !Path::new(unit::DROP_IN).exists();
    if spec.is_empty() && order.published.is_empty() && is_untouched && !must_restart {
        return Ok(None);
    }
    let before = Setup::read().await?;
    let known = if committed.node_uid == order.node_uid { earlier.found.as_ref() } else { None };
    let (base, is_upgraded) = (upgraded(&before, new), new.is_some());
    let goes_first = new.is_some_and(|new| new.goes_first);
    let (mut after, own) =
        arrange(&base, spec, published::withdraw(&base.layers.main, &order.published, known), &earlier);
    let taken = take_own_flags(&mut after, order)?;
    let mut files = changes(&before, &after, &own, &earlier)?;
    let (old, new) = (before.layers.effective(), after.layers.effective());
    if order.task != Task::Undo {
        let findings = guards::check(&old, &new, &facts::gather(&after, &order.node).await);
        let finding = findings.iter().find(|finding| !finding.is_waived(&order.accept_risks));
        if let Some(why) = after.layers.shadow(spec, &own).or(finding.map(ToString::to_string)) {
            return Err(FailedAttempt::new(Outcome::Refused, why));
        }
    }
    let run = service::current().await?;
    // Files that are right already prove nothing about the process.
    let lags = must_restart || !inspect::lags(&after, spec, &run).await.is_empty();
    if files.is_empty() && lags {
        // Writing any of them again restarts it.
        let candidates = [&own, Path::new(unit::DROP_IN)];
        let path = candidates.into_iter().find(|path| path.exists()).unwrap_or(&after.main_path);
        files.push(change(path, read_if_there(path)?)?);
    }
    let load = if files.is_empty() { None } else { Some(facts::load(&after, &order.node).await) };
    let has_gpus = matches!(&load, Some(Ok(load)) if admission::lost_gpus(load, Staying::All).is_some());
    let is_of_unit = |path: &Path| path == Path::new(unit::DROP_IN) || after.unit.is_unit_file(&path.to_string_lossy());
    let writes_unit = files.iter().any(|file| is_of_unit(&file.path));
    // As after a join or an upgrade, which has put the values into `config.yaml`.
    let has_them = !lags && before.layers.runs_like(&after.layers) && inspect::is_current(&before, &run).await;
    // A new unit needs a reload even so, and only a restart comes with a drain.
    if has_them && !(writes_unit && has_gpus) {
        for file in &mut files {
            file.kind = FileKind::Dormant;
        }
    }
    let restarts = !restarted(&files).is_empty();
    let stale_state = if restarts { stale_state(&after.root(), &old, &new) } else { Vec::new() };
    let reloads = restarts && (writes_unit || service::needs_reload().await?);
    if order.task != Task::Undo
        && restarts
        && let Some(load) = &load
    {
        protect_pods(order, &old, &new, load, reloads)?;
    }
    let load = load.and_then(Result::ok);
    let mut fields = before.layers.differences(&after.layers);
    fields.extend_from_slice(&others.restarts_kubelet_for);
    if is_upgraded {
        fields.insert(0, upgrade::FIELD.into());
    }
    let disturbs_pods = is_upgraded
        || (reloads && has_gpus)
        || !stale_state.is_empty()
        || disturbance::disturbs_pods(&old, &new, load.as_ref());
    Ok(Some(KubeletPlan {
        disturbs_pods: restarts && disturbs_pods,
        owned: KubeletRecord {
            drop_in: if spec.config.is_empty() { None } else { Some(own) },
            found: Some(after.layers.main.clone()),
            taken,
            ..KubeletRecord::default()
        },
        restart: KubeletRestart {
            invocation: run.invocation,
            stale_state,
            skips_reload: !reloads && !writes_unit,
            goes_first,
            restarts_runtime: others.restarts_runtime,
            fields,
        },
        before,
        after,
        files,
    }))
}

/// Refuses a restart that would end pods which no drain takes away first.
fn protect_pods(
    order: &Order,
    old: &Tree,
    new: &Tree,
    load: &Result<Load>,
    reloads: bool,
) -> Result<(), FailedAttempt> {
    // By now any drain is over, whether or not it moved anything.
    let is_last_chance = order.task == Task::Apply && !order.spare_pods;
    let staying = if order.keeps_pods || is_last_chance { Staying::All } else { Staying::AfterDrain };
    match load {
        Ok(load) => {
            let mut findings = admission::check(old, new, load, staying);
            if reloads {
                findings.extend(admission::lost_gpus(load, staying));
            }
            let finding = findings.iter().find(|finding| !finding.is_waived(&order.accept_risks));
            finding.map_or(Ok(()), |finding| Err(FailedAttempt::new(Outcome::Refused, finding.to_string())))
        }
        Err(error) if is_last_chance && disturbance::leaves_less_room(old, new) => Err(FailedAttempt::new(
            Outcome::Deferred,
            format!("cannot tell whether its pods would still fit: {error:#}"),
        )),
        Err(_) => Ok(()),
    }
}

/// The setup with the new program, and with what kubeadm would change for it.
fn upgraded(before: &Setup, new: Option<&NewKubelet>) -> Setup {
    let mut setup = before.clone();
    let Some(new) = new else { return setup };
    setup.staged = Some(new.program.clone());
    if let Some(written) = new.config.as_ref().filter(|_| before.main_path == Path::new(KUBELET_CONFIG)) {
        setup.layers.main = upgrade::kubelet::keep_own_values(written, &before.layers.main);
    }
    if let Some(text) = &new.flags_file {
        setup.unit = before.unit.with_text(KUBELET_FLAGS, text);
    }
    setup
}

/// The setup that `spec` asks for, and the path of kubeturn's configuration drop-in.
fn arrange(before: &Setup, spec: &KubeletSpec, main: Tree, earlier: &KubeletRecord) -> (Setup, PathBuf) {
    let nodes_folder = before.unit.value("config-dir");
    let own = Path::new(nodes_folder.as_deref().unwrap_or(KUBELET_DROP_INS)).join(FILE);
    let mut after =
        Setup { added: Vec::new(), outdated: None, staged_files: Some(spec.files.clone()), ..before.clone() };
    after.unit = own_flags::give_back(&before.unit, &earlier.taken);
    after.layers.main = main;
    after.layers.drop_ins.retain(|path, _| *path != own && Some(path) != earlier.drop_in.as_ref());
    // Someone else's drop-in in kubeturn's folder must stay in effect.
    if nodes_folder.is_none() && !(spec.config.is_empty() && after.layers.drop_ins.is_empty()) {
        after.added.push(format!("--config-dir={KUBELET_DROP_INS}"));
    }
    if !spec.config.is_empty()
        && let Value::Object(document) = kubelet::document(&spec.config)
    {
        after.layers.drop_ins.insert(own.clone(), document);
    }
    after.added.extend(spec.extra_args.iter().map(|arg| format!("--{}={}", arg.name, arg.value)));
    after.layers.flags = after.unit.flags(&after.added);
    (after, own)
}

/// Takes the flags that are in the spec's way out of the node's own files.
fn take_own_flags(after: &mut Setup, order: &Order) -> Result<BTreeMap<String, Taken>, FailedAttempt> {
    let Edit { unit, taken, refusal } = own_flags::take(&after.unit, &order.settings.kubelet, &after.added);
    // A flag that someone has added since must not stop an undo.
    if let Some(why) = refusal.filter(|_| order.task != Task::Undo) {
        return Err(FailedAttempt::new(Outcome::Refused, why));
    }
    after.layers.flags = unit.flags(&after.added);
    after.unit = unit;
    Ok(taken)
}

fn changes(before: &Setup, after: &Setup, own: &Path, earlier: &KubeletRecord) -> Result<Vec<FileChange>> {
    let mut files = Vec::new();
    if after.layers.main != before.layers.main {
        let old = read_if_there(&before.main_path)?.unwrap_or_default();
        files.push(change(&before.main_path, Some(yaml::rewrite(&old, &after.layers.main.clone().into())?))?);
    }
    let body = after.layers.drop_ins.get(own).map(|document| yaml::emit(&document.clone().into())).transpose()?;
    files.push(change(own, body.map(|body| format!("# Written by kubeturn, from the ClusterConfig.\n{body}")))?);
    if let Some(moved) = earlier.drop_in.as_ref().filter(|path| *path != own) {
        files.push(change(moved, None)?);
    }
    for (path, text) in after.unit.texts().filter(|(path, text)| before.unit.text(path) != Some(text)) {
        files.push(change(Path::new(path), Some(text.clone()))?);
    }
    let unit_text =
        if after.added.is_empty() { None } else { Some(after.unit.drop_in(&after.added).map_err(|why| anyhow!(why))?) };
    files.push(change(Path::new(unit::DROP_IN), unit_text)?);
    files.retain(|file| file.old != file.new);
    for folder in files.iter().filter_map(|file| file.path.ancestors().skip(1).find(|folder| folder.is_dir())) {
        preflight::has_room(folder, 0)?;
    }
    Ok(files)
}

fn change(path: &Path, new: Option<String>) -> Result<FileChange> {
    anyhow::ensure!(!path.is_symlink(), "{} is a symbolic link, which something else probably manages", path.display());
    let (component, kind, path) = (Component::Kubelet, FileKind::Kubelet, path.to_owned());
    match (read_if_there(&path)?, new) {
        (Some(old), Some(new)) => FileChange::of(component, kind, path, old, new),
        (old, new) => {
            Ok(FileChange { component, kind, path, mode: 0o600, old: old.map(Into::into), new: new.map(Into::into) })
        }
    }
}

/// Also a checkpoint of another policy than the files have, which someone edited without a restart.
fn stale_state(root: &Path, old: &Tree, new: &Tree) -> Vec<PathBuf> {
    let stale = disturbance::stale_state(old, new);
    let is_stale = |(file, field): &(&str, &str)| {
        let checkpoint =
            std::fs::read(root.join(file)).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let policy = new.get(*field).and_then(Value::as_str).filter(|name| !name.is_empty()).unwrap_or("none");
        stale.contains(file) || checkpoint.is_some_and(|state| !text(&state["policyName"]).eq_ignore_ascii_case(policy))
    };
    disturbance::MANAGERS.into_iter().filter(is_stale).map(|(file, _)| root.join(file)).collect()
}
