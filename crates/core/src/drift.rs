//! Compares what is there with what the spec names, and with what kubeadm would write.

use std::collections::BTreeSet;

use kubeturn_api::{Component, Difference, KubeletSpec, MOST_CHANGES, NameChanges, Patch, ServingCertificate, names};
use serde_json::Value;

use crate::certificates::names::Names;
use crate::credential::{self, HIDDEN};
use crate::document::tree::{self, Path, Tree};
use crate::kubeadm::{Entries, List};
use crate::kubelet::layers::{self, Layers};
use crate::kubelet::unit;
use crate::manifest::{self, Manifest, Plan, Slot};
use crate::{fields, list, text};

/// How a value that is not there is shown.
pub const UNSET: &str = "unset";
/// kubeadm works these out on each node.
const PER_NODE: [&str; 2] = ["resolvConf", "containerRuntimeEndpoint"];

pub fn show(value: Option<&Value>) -> String {
    value.filter(|value| !value.is_null()).map_or(UNSET.into(), Value::to_string)
}

fn show_all(values: impl IntoIterator<Item = Value>) -> String {
    Some(list(values)).filter(|all| !all.is_empty()).unwrap_or(UNSET.into())
}

/// Of two values that differ, though they may be hidden alike.
fn difference(field: &str, wanted: String, found: &str) -> Difference {
    let wanted = if wanted == found && found.contains(HIDDEN) { format!("another {wanted}") } else { wanted };
    Difference::new(field, &wanted, found)
}

/// `secret` names the variables that come from a Secret.
fn slot_differences(
    [expected, found]: [&Manifest; 2],
    secret: &BTreeSet<String>,
    counts: impl Fn(&Slot) -> bool,
) -> Vec<Difference> {
    let concealed = [expected, found].map(|manifest| manifest.concealed(secret));
    let describe = |slot: &Slot| {
        let read = |manifest: &Manifest| match slot {
            Slot::Flag(name) if manifest.get(slot).is_some() => {
                show_all(manifest.values(name).into_iter().map(Value::from))
            }
            _ => show(manifest.get(slot).as_ref()),
        };
        let field = fields::name(found, slot);
        let [wanted, there] = concealed.each_ref().map(|manifest| match (slot, manifest.get(slot)) {
            (Slot::Field(_), Some(value)) if value["value"] == HIDDEN || credential::is_in_value(&field, &value) => {
                HIDDEN.into()
            }
            _ => read(manifest),
        });
        // The same value in another spelling, such as `--name value`.
        (read(expected) != read(found)).then(|| difference(&field, wanted, &there))
    };
    let slots = expected.differences(found).into_iter().filter(counts);
    slots.filter_map(|slot| describe(&slot)).filter(|found| !found.field.ends_with(names::RESTARTED)).collect()
}

/// Whatever applying the plan would change.
pub fn in_manifest(plan: &Plan) -> Vec<Difference> {
    slot_differences([&plan.after, &plan.before], &plan.secret_variables, |_| true)
}

/// The hand edits in a manifest. `found` is what kubeadm renders without kubeturn's settings.
pub fn unowned_in_manifest(plan: &Plan, found: &Manifest, patches: &[Patch]) -> Vec<Difference> {
    // A joined member has others than a render, and etcd reads them only at its first start.
    let is_bootstrap = |slot: &Slot| {
        found.component == Component::Etcd && matches!(slot, Slot::Flag(name) if name.starts_with("initial-cluster"))
    };
    // A patch owns no slot that had its value already, but it would put that value back.
    let put_back = manifest::with_patches(found, &plan.unowned, patches);
    let is_unowned = |slot: &Slot| {
        !is_bootstrap(slot)
            && plan.owned.iter().all(|own| own.slot != *slot)
            && put_back.get(slot) != plan.unowned.get(slot)
    };
    slot_differences([found, &plan.unowned], &plan.secret_variables, is_unowned)
}

pub fn in_certificate(certificate: ServingCertificate, wanted: &NameChanges, has: &Names) -> Vec<Difference> {
    let field = |name| format!("{}.{}[{name}]", certificate.component().section(), certificate.list());
    let missing = wanted.add.difference(has).map(|name| Difference::new(&field(name), "present", "absent"));
    missing
        .chain(wanted.remove.intersection(has).map(|name| Difference::new(&field(name), "absent", "present")))
        .collect()
}

/// The fields of `wanted` that `found` does not have. `section` starts each one's name.
pub fn in_config(section: &str, wanted: &Tree, found: &Tree) -> Vec<Difference> {
    let differing = tree::leaves(wanted).into_iter().filter(|(path, value)| !tree::same(value, tree::get(found, path)));
    differing.map(|(path, _)| leaf(section, &path, wanted, found)).collect()
}

pub(crate) fn leaf(section: &str, path: &Path, wanted: &Tree, found: &Tree) -> Difference {
    let field = format!("{section}.{}", path.join("."));
    let [wanted, found] = [wanted, found].map(|side| match tree::get(side, path) {
        Some(value) if credential::is_in_value(&field, value) => HIDDEN.into(),
        value => show(value),
    });
    difference(&field, wanted, &found)
}

/// What the kubelet would start with. The running process is the caller's to ask.
pub fn in_kubelet(spec: &KubeletSpec, layers: &Layers) -> Vec<Difference> {
    let flags = spec.extra_args.iter().filter_map(|arg| {
        let same = || layers.flags.iter().filter(|flag| flag.name == arg.name);
        let last = same().next_back().map(|flag| &flag.value);
        let is_ours = |value: &String| spec.extra_args.iter().any(|own| own.name == arg.name && own.value == *value);
        let has_last_word = layers::CUMULATIVE.contains(&arg.name.as_str()) || last.is_some_and(is_ours);
        let [wanted, found] = [Some(&arg.value), last].map(|value| show_all(value.cloned().map(Value::from)));
        (!has_last_word || same().all(|flag| flag.value != arg.value))
            .then(|| Difference::new(&format!("kubelet.{}", arg.name), &wanted, &found))
    });
    let own = layers.flags.iter().filter(|flag| flag.origin != unit::DROP_IN && spec.remove_args.contains(&flag.name));
    let returned = own.map(|flag| Difference::new(&format!("kubelet.{}", flag.name), UNSET, "on its command line"));
    let fields = in_config("kubelet.config", &layers.expected(spec), &layers.effective());
    fields.into_iter().chain(flags).chain(returned).collect()
}

/// The hand edits in a `config.yaml`, which an upgrade replaces with `stored`. Neither has kubeturn's values.
pub fn unowned_in_kubelet(main: &Tree, stored: &Tree, spec: &KubeletSpec) -> Vec<Difference> {
    let paths: BTreeSet<_> = [main, stored].into_iter().flat_map(tree::leaves).map(|(path, _)| path).collect();
    let differs = |path: &&Path| {
        let [a, b] = [main, stored].map(|side| tree::get(side, path));
        // kubeadm writes a duration that is not set as zero.
        let covers = |x: Option<&Value>, y| x.is_none_or(|x| tree::same(x, y) || (*x == "0s" && y.is_none()));
        !(covers(a, b) && covers(b, a))
    };
    let unnamed = paths.iter().filter(|path| tree::get(&spec.config, path).is_none() && !PER_NODE.contains(&&*path[0]));
    unnamed.filter(differs).map(|path| leaf("kubelet.config", path, stored, main)).collect()
}

/// The published entries that kubeadm's configuration no longer has.
pub fn in_kubeadm_config(published: &[Entries], config: &Value) -> Vec<Difference> {
    let describe = |edit: &Entries| {
        let [wanted, found] = [edit.clone(), edit.read(config)].map(|entries| {
            show_all(entries.values.into_iter().map(|entry| match edit.list {
                List::ExtraArgs => text(&entry["value"]).into(),
                List::Names(_) => edit.name.clone().into(),
                List::ExtraEnvs | List::ExtraVolumes => without_defaults(entry),
            }))
        });
        let field = format!("{}.{}[{}]", edit.component.section(), edit.list.key(), edit.name);
        // A variable from a Secret is published as having no entry.
        let is_secret = edit.list == List::ExtraEnvs && edit.values.is_empty();
        let hides = is_secret || edit.read(config).values.iter().any(|entry| credential::is_in_value("", entry));
        (wanted != found).then(|| Difference::new(&field, &wanted, if hides { HIDDEN } else { &found }))
    };
    published.iter().filter_map(describe).collect()
}

/// An upgrade stores the configuration again, through Go's types.
fn without_defaults(entry: Value) -> Value {
    let Value::Object(mut entry) = entry else { return entry };
    let is_default = |(path, value): &(Path, &Value)| {
        tree::same(value, None) || (path.last().is_some_and(|key| key == "divisor") && *value == "0")
    };
    let defaults: Vec<_> = tree::leaves(&entry).into_iter().filter(is_default).map(|(path, _)| path).collect();
    for path in &defaults {
        tree::set(&mut entry, path, None);
    }
    entry.into()
}

/// What changes in effect between two sets of the kubelet's files.
pub fn between_kubelets(before: &Layers, after: &Layers) -> Vec<Difference> {
    let (old, new) = (before.effective(), after.effective());
    let paths: BTreeSet<_> = [&old, &new].into_iter().flat_map(tree::leaves).map(|(path, _)| path).collect();
    let fields = paths.iter().map(|path| leaf("kubelet.config", path, &new, &old));
    let names: BTreeSet<_> = before.flags.iter().chain(&after.flags).map(|flag| &flag.name).collect();
    let flags = names.into_iter().filter(|name| *name != "config-dir").map(|name| {
        let [old, new] = [before, after].map(|layers| show_all(layers.values(name).into_iter().map(Value::from)));
        Difference::new(&format!("kubelet.{name}"), &new, &old)
    });
    fields.chain(flags).filter(|difference| difference.expected != difference.found).collect()
}

/// As many as a report holds, with the last saying how many are left out.
pub fn first_changes(mut changes: Vec<Difference>) -> Vec<Difference> {
    if changes.len() > MOST_CHANGES {
        let more = changes.split_off(MOST_CHANGES - 1).len();
        changes.push(Difference::new(&format!("and {more} more"), "", ""));
    }
    changes
}

/// Of two files, the lines that only one has.
pub(crate) fn in_text(field: &str, wanted: &str, found: &str) -> Difference {
    let only = |own: &str, other: &str| {
        let lines = own.lines().map(str::trim).filter(|line| other.lines().all(|known| known.trim() != *line));
        show_all(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Value::from))
    };
    let (missing, added) = (only(wanted, found), only(found, wanted));
    if missing == added {
        return Difference::new(field, "as kubeturn wrote it", "in another order or without kubeturn's marks");
    }
    Difference::new(field, &missing, &added)
}
