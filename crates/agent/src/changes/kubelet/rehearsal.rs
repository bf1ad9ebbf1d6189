//! Tries a change on the node's own kubelet, which also judges the names of the fields.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, bail};
use kubeturn_api::{Component, Guard, KubeletFile, KubeletFileType, Order, Outcome};
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::kubelet::files::{self, FILES, PROGRAMS};
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::redact::Redactor;
use kubeturn_core::upgrade::rejected::{self, MOST_ROUNDS, Rejected};
use kubeturn_core::{diagnosis, fields, kubelet, order_log, warnings};
use serde_json::{Value, json};

use super::plan::KubeletPlan;
use crate::host::kubelet::setup::Setup;
use crate::rehearsal::daemon::{self, Ending, RUNTIME, SCRATCH, Trial};
use crate::rehearsal::verdict;
use crate::transaction::FailedAttempt;

/// The kubelet names at most 100 unknown fields.
const CANDIDATES: usize = 60;
/// It has read all of its configuration, and is about to change the host, which it cannot.
const STARTED: &str = "Started kubelet";
/// Under the scratch folder, the spec's files have the paths that they are to have on the host.
const STAGE: &str = "staged";

pub async fn rehearse(order: &Order, plan: &KubeletPlan, warnings: &mut Vec<String>) -> Result<(), FailedAttempt> {
    let judge = |guard, why: String| verdict(Component::Kubelet, guard, why, &order.accept_risks);
    let inconclusive = |error| judge(Guard::RehearsalInconclusive, format!("cannot be rehearsed: {error:#}"));
    // Returns the kubelet's log.
    let start = async |setup: &Setup, problem: &dyn Fn(String) -> String| match try_out(&plan.before, setup).await {
        Ok(Tried { failure: Some(words), log }) => {
            let output = order_log::last_lines(&log, &Redactor::default());
            judge(Guard::RehearsalFailed, problem(words)).map_err(|failure| FailedAttempt { output, ..failure })?;
            Ok(log)
        }
        Ok(Tried { failure: None, log }) => Ok(log),
        Err(error) => inconclusive(error).map(|()| String::new()),
    };
    if !plan.files.is_empty() {
        match misspelling(&plan.after, &order.settings.kubelet.config).await {
            Ok(Some(why)) => return Err(FailedAttempt::new(Outcome::Refused, why)),
            Ok(None) => {}
            Err(error) => inconclusive(error)?,
        }
        let blame = fields::blame(&plan.restart.fields);
        let log = match start(&plan.after, &|words| format!("fails in rehearsal: {words}. {blame}")).await {
            Err(failure) if plan.after.staged.is_some() => return Err(name_rejections(&plan.after, failure).await),
            log => log?,
        };
        let mut new_flags: Vec<_> = order.settings.kubelet.extra_args.iter().map(|arg| arg.name.clone()).collect();
        new_flags.retain(|name| plan.before.layers.values(name) != plan.after.layers.values(name));
        warnings.extend(warnings::deprecated(Component::Kubelet, &new_flags, &log));
    }
    let Some(shared) = &order.joining_kubelet else { return Ok(()) };
    let layers = Layers { main: shared.clone(), ..Layers::default() };
    let joining = Setup { added: Vec::new(), layers, staged_files: Some(Vec::new()), ..plan.after.clone() };
    let problem = "would not start on a node that joins, which has kubelet.config but no overrides or extraArgs yet";
    start(&joining, &|words| format!("{problem}: {words}")).await.map(drop)
}

/// Has the failure of a new version name every flag and feature gate that it rejects, and not only the first.
async fn name_rejections(setup: &Setup, failure: FailedAttempt) -> FailedAttempt {
    let (mut setup, mut found) = (setup.clone(), Vec::<Rejected>::new());
    for _ in 0..MOST_ROUNDS {
        let mut trial = trial(&setup);
        trial.command_line = found.iter().fold(trial.command_line, |words, rejected| rejected.take_from(&words));
        let Some(words) = daemon::run(&trial).await.ok().as_ref().and_then(complaint) else { break };
        let Some(rejected) = Rejected::named_in(&words).filter(|next| !found.contains(next)) else { break };
        if let Rejected::Gate(gate) = &rejected {
            for config in setup.layers.drop_ins.values_mut().chain([&mut setup.layers.main]) {
                tree::set(config, &["featureGates".into(), gate.clone()], None);
            }
        }
        found.push(rejected);
    }
    let named: Vec<_> = found.iter().map(|rejected| rejected.describe(Component::Kubelet)).collect();
    if named.is_empty() { failure } else { FailedAttempt { message: rejected::message(&named), ..failure } }
}

struct Tried {
    /// The kubelet's own words, if it fails in a way that it does not fail in now.
    failure: Option<String>,
    log: String,
}

async fn try_out(before: &Setup, after: &Setup) -> Result<Tried> {
    let ending = daemon::run(&trial(after)).await?;
    let Some(mut changed) = complaint(&ending) else { return Ok(Tried { failure: None, log: ending.log }) };
    if let Some(unknown) = diagnosis::unknown_flag(&changed) {
        let help = daemon::run(&alone(after, &["--help".into()], BTreeMap::new())).await?.log;
        let meant = diagnosis::nearest_flag(unknown, &help).map(|meant| format!(" (did you mean {meant}?)"));
        changed += &meant.unwrap_or_default();
    } else if complaint(&daemon::run(&trial(before)).await?).as_ref() == Some(&changed) {
        bail!("its flags and files parse, but then it fails as its present configuration does: {changed}");
    }
    Ok(Tried { failure: Some(changed), log: ending.log })
}

/// Why the kubelet ended, unless it started.
fn complaint(ending: &Ending) -> Option<String> {
    let words = || diagnosis::last_error(&ending.log).unwrap_or_default().replace(&format!("{SCRATCH}/{STAGE}"), "");
    (!ending.started).then(words)
}

/// The real command line and configuration, with scratch folders and no cluster.
fn trial(setup: &Setup) -> Trial {
    let kubeconfig = json!({
        "current-context": "none",
        "contexts": [{"name": "none", "context": {"cluster": "none"}}],
        "clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1"}}],
    });
    let mut files = BTreeMap::from([
        ("kubeconfig".into(), kubeconfig.to_string()),
        ("config".into(), json!(setup.layers.main).to_string()),
    ]);
    let drop_ins = setup.layers.drop_ins.values().enumerate();
    files.extend(drop_ins.map(|(index, tree)| (format!("drop-ins/{index:04}.conf"), json!(tree).to_string())));
    // For a kubelet that does not ask its runtime. A field is ignored once it has been retired, and a flag is not.
    let cgroupfs = kubelet::document(&Tree::from_iter([("cgroupDriver".into(), "cgroupfs".into())]));
    files.insert("drop-ins/last.conf".into(), cgroupfs.to_string());
    let diverted = format!(
        "--config={SCRATCH}/config --config-dir={SCRATCH}/drop-ins --root-dir={SCRATCH}/root --cert-dir={SCRATCH}/pki \
         --kubeconfig={SCRATCH}/kubeconfig --bootstrap-kubeconfig= --rotate-certificates=false \
         --pod-manifest-path={SCRATCH}/manifests --container-runtime-endpoint=unix://{RUNTIME} \
         --image-service-endpoint=unix://{RUNTIME} --lock-file= --exit-on-lock-contention=false"
    );
    let mut command_line = vec![setup.program().display().to_string()];
    command_line.extend(setup.unit.command_line(&setup.added).into_iter().skip(1));
    command_line.extend(diverted.split(' ').map(String::from));
    let mut trial = Trial { command_line, started: STARTED.into(), files, root: setup.root() };
    if let Some(staged) = &setup.staged_files {
        stage(&mut trial, staged);
    }
    trial
}

/// Has the kubelet find these files in place of those that the host has now.
fn stage(trial: &mut Trial, staged: &[KubeletFile]) {
    for text in trial.command_line.iter_mut().chain(trial.files.values_mut()) {
        *text = divert(text);
    }
    for file in staged.iter().filter(|file| file.kind() != KubeletFileType::SeccompProfile) {
        let path = files::folder(file.kind(), &trial.root).join(&file.name);
        // At its start, the kubelet only checks that a program is there.
        trial.files.insert(format!("{STAGE}{}", path.display()), divert(file.content.as_deref().unwrap_or_default()));
    }
}

fn divert(text: &str) -> String {
    [FILES, PROGRAMS]
        .iter()
        .fold(text.into(), |text, folder| text.replace(folder, &format!("{SCRATCH}/{STAGE}{folder}")))
}

/// The kubelet's program with only these flags.
fn alone(setup: &Setup, flags: &[String], files: BTreeMap<String, String>) -> Trial {
    let command_line = [setup.program().display().to_string()].into_iter().chain(flags.iter().cloned()).collect();
    Trial { command_line, started: STARTED.into(), files, root: setup.root() }
}

/// The kubelet says nothing of an unknown field in a drop-in, and logs one in its main file.
async fn unknown_fields(setup: &Setup, document: &Value) -> Result<Vec<String>> {
    // The bad value ends it as soon as it has read the file.
    let flags = [format!("--config={SCRATCH}/config"), "--max-pods=-1".into()];
    let ending = daemon::run(&alone(setup, &flags, [("config".into(), document.to_string())].into())).await?;
    Ok(diagnosis::unknown_fields(&ending.log))
}

async fn misspelling(setup: &Setup, config: &Tree) -> Result<Option<String>> {
    let mut document = kubelet::document(config);
    let unknown = if config.is_empty() { Vec::new() } else { unknown_fields(setup, &document).await? };
    let Some(path) = unknown.first() else { return Ok(None) };
    let (parent, wrong) = path.rsplit_once('.').unwrap_or(("", path));

    // Its binary has the name of every field of every type, and the kubelet says which of the nearest belong here.
    let names = names_in(&setup.program());
    let mut near = diagnosis::nearest_names(wrong, names.iter().map(String::as_str));
    near.truncate(CANDIDATES);
    let pointer = format!("/{}", parent.replace(['.', '['], "/").replace(']', ""));
    if let Some(Value::Object(fields)) = document.pointer_mut(pointer.trim_end_matches('/')) {
        for name in &near {
            fields.entry(*name).or_insert(Value::Null);
        }
    }
    let prefix = &path[..path.len() - wrong.len()];
    let foreign = unknown_fields(setup, &document).await?;
    let meant = near.into_iter().find(|name| !foreign.contains(&format!("{prefix}{name}")));
    let meant = meant.map(|name| format!(" (did you mean {prefix}{name}?)")).unwrap_or_default();
    Ok(Some(format!("kubelet.config.{path} is not a field of this node's kubelet, which would ignore it{meant}.")))
}

/// The names in a Go program's `json:"name"` tags.
fn names_in(program: &Path) -> BTreeSet<String> {
    let parts = File::open(program).into_iter().flat_map(|file| BufReader::new(file).split(b'"').map_while(Result::ok));
    let mut names = BTreeSet::new();
    let mut is_tag = false;
    for part in parts {
        if is_tag
            && let Some(name) = part.split(|byte| *byte == b',').next()
            && name.iter().all(u8::is_ascii_alphanumeric)
        {
            names.insert(String::from_utf8_lossy(name).into_owned());
        }
        is_tag = part.ends_with(b"json:");
    }
    names
}
