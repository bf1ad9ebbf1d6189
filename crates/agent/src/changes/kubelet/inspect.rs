//! Compares the kubelet's files and process with the spec.

use std::path::Path;

use anyhow::Result;
use kubeturn_api::{Difference, KubeletSpec, Order, flag_name};
use kubeturn_core::document::published;
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::drift;
use kubeturn_core::kubelet::layers;

use super::verify;
use crate::host::kubelet::service::{self, Run};
use crate::host::kubelet::setup::Setup;
use crate::{host, layout};

/// The drift, and the hand edits that an upgrade would replace with `stored`.
pub async fn inspect(order: &Order, stored: &Tree) -> Result<(Vec<Difference>, Vec<Difference>)> {
    let (spec, setup) = (&order.settings.kubelet, Setup::read().await?);
    let mut drifted = drift::in_kubelet(spec, &setup.layers);
    if drifted.is_empty() {
        drifted = lags(&setup, spec, &service::current().await?).await;
    }
    if let Some(outdated) = &setup.outdated {
        drifted.push(Difference::new("kubelet.service's ExecStart", &setup.unit.command(), &outdated.command()));
    }
    // An upgrade by kubeadm does not touch the file of another installer.
    if stored.is_empty() || setup.main_path != Path::new(layout::KUBELET_CONFIG) {
        return Ok((drifted, Vec::new()));
    }
    let [main, stored] = [&setup.layers.main, stored].map(|config| published::withdraw(config, &order.published, None));
    Ok((drifted, drift::unowned_in_kubelet(&main, &stored, spec)))
}

/// What the running kubelet is known to lack, although its files have it.
pub(super) async fn lags(setup: &Setup, spec: &KubeletSpec, run: &Run) -> Vec<Difference> {
    if spec.is_empty() {
        return Vec::new();
    }
    let words = run.pid.and_then(host::command_line).unwrap_or_default();
    let has = |name: &str, value: &str| {
        words.contains(&format!("--{name}={value}"))
            || words.windows(2).any(|pair| pair == [&format!("--{name}"), value])
    };
    let flags = spec.extra_args.iter().filter(|arg| !has(&arg.name, &arg.value));
    let flags =
        flags.map(|arg| Difference::new(&format!("kubelet.{}", arg.name), &arg.value, "not on its command line"));
    let fields = verify::shown(setup).await.map(|shown| {
        drift::in_config("kubelet.config", &layers::showable(&setup.layers.expected(spec), &shown), &shown)
    });
    let is_running =
        |name: &&String| words.iter().any(|word| flag_name(word.split('=').next().unwrap_or(word)) == **name);
    let removed = spec.remove_args.iter().filter(|name| setup.layers.values(name).is_empty()).filter(is_running);
    let removed = removed.map(|name| Difference::new(&format!("kubelet.{name}"), drift::UNSET, "on its command line"));
    flags.chain(removed).chain(fields.unwrap_or_default()).collect()
}

/// Whether the running kubelet is known to have the values in its files.
pub(super) async fn is_current(setup: &Setup, run: &Run) -> bool {
    if setup.outdated.is_some() {
        return false;
    }
    let files = setup.layers.drop_ins.keys().chain([&setup.main_path]);
    let edited = files.filter_map(|path| path.metadata().ok()?.modified().ok()?.elapsed().ok()).min();
    if run.pid.and_then(host::age).zip(edited).is_some_and(|(age, edited)| age <= edited) {
        return true;
    }
    let mut written = Tree::new();
    setup.layers.drop_ins.values().for_each(|drop_in| tree::merge(&mut written, drop_in));
    written.retain(|key, _| !["apiVersion", "kind"].contains(&key.as_str()));
    let expected = setup.layers.expected(&KubeletSpec { config: written, ..KubeletSpec::default() });
    verify::shown(setup).await.is_ok_and(|shown| layers::mismatch(&expected, &shown).is_none())
}
