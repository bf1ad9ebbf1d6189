//! How one static pod differs from what kubeadm and the present spec would make it.

use std::collections::BTreeSet;
use std::path::Path;

use kubeturn_api::{Component, ComponentSpec, EnvVar, Guard, HostPathMount, flag_name};
use serde_json::{Value, json};

use super::entries::{self, Entries, Entry, Key};
use super::{LOCKED, left_out, pod, private, schema};
use crate::stock::{self, Stock};
use kubeturn_core::guards::{self, Facts};
use kubeturn_core::manifest::{self, Manifest, Plan, Renders, Slot};
use kubeturn_core::{credential, fields, items, overrides, text, variables, yaml};

/// They tell how the member joined, and differ on every node.
const JOINING: [&str; 2] = ["initial-cluster", "initial-cluster-state"];
const STILL_SET: &str = "the spec sets it and the pod lacks it, so applying restarts the pod";

struct Comparison<'a> {
    stock: &'a Stock<'a>,
    /// What the present spec has for this node.
    asked: &'a ComponentSpec,
    live: Manifest,
    /// The same without its credentials.
    concealed: Manifest,
    expected: Manifest,
    entries: Entries,
    notes: Vec<String>,
}

pub(super) fn compare(stock: &Stock, shown: &Manifest, asked: &ComponentSpec) -> (Entries, Vec<String>) {
    let shown = &without_secrets(shown, asked);
    let expected = patched(stock.render(shown, asked), asked);
    let live = pod::as_written(shown, &expected);
    let concealed = live.concealed(&BTreeSet::new());
    let mut comparison =
        Comparison { stock, asked, live, concealed, expected, entries: Entries::new(), notes: Vec::new() };
    comparison.flags();
    comparison.variables();
    comparison.volumes();
    comparison.the_rest(shown);
    comparison.image();
    (comparison.entries, comparison.notes)
}

/// No Secret is read, so a variable that the spec takes from one counts as having its value.
fn without_secrets(shown: &Manifest, asked: &ComponentSpec) -> Manifest {
    let mut manifest = shown.clone();
    for env in asked.extra_envs.iter().filter(|env| env.secret().is_some()) {
        let slot = shown.container_slot("env", &env.name);
        manifest.set(&slot, shown.get(&slot).map(|_| json!(variables::without_secret(env))));
    }
    manifest
}

/// A JSON patch may rest on a hand edit, and then does not fit. Its effect counts as one more.
fn patched(render: Manifest, section: &ComponentSpec) -> Manifest {
    let renders = Renders { found: render.clone(), inherited: Vec::new(), wanted: render.clone() };
    let patches = ComponentSpec { patches: section.patches.clone(), ..ComponentSpec::default() };
    manifest::plan(&render, &[], &renders, &patches).map_or(render, |plan| plan.after)
}

impl Comparison<'_> {
    fn leave_out(&mut self, key: &Key, why: &str) {
        self.notes.push(left_out(&key.to_string(), why));
    }

    /// What contradicts the present spec goes into an override, which wins over all of it.
    fn add(&mut self, key: Key, value: Value, contradicts: bool) {
        let entry = Entry { is_local: contradicts, ..Entry::new(value) };
        if schema::is_locked(&key) {
            self.leave_out(&key, LOCKED);
        } else if self.has_credential(&key) {
            self.leave_out(&key, private(&key));
        } else if let Err(why) = schema::check_layer(&entries::layer([(&key, &entry)])) {
            self.leave_out(&key, &why);
        } else {
            self.notes.extend(contradicts.then(|| entries::contradiction(&key)));
            self.entries.insert(key, entry);
        }
    }

    /// Also by way of a variable, since kubeadm must not get the one without the other.
    fn has_credential(&self, key: &Key) -> bool {
        match key {
            Key::Flag(_, name) => self.live.values(name) != self.concealed.values(name),
            Key::Variable(_, name) => self.live.environment().get(name) != self.concealed.environment().get(name),
            _ => false,
        }
    }

    fn flags(&mut self) {
        let component = self.live.component;
        let plain = self.stock.render(&self.live, &ComponentSpec::default());
        let stored = &component.section().split('.').fold(self.stock.config, |value, key| &value[key])["extraArgs"];
        let mut names = &self.live.flag_names() | &self.expected.flag_names();
        names.extend(items(stored).iter().map(|arg| flag_name(text(&arg["name"]))));
        for name in names.into_iter().filter(|name| component != Component::Etcd || !JOINING.contains(&name.as_str())) {
            let (key, slot) = (Key::Flag(component, name.clone()), Slot::Flag(name.clone()));
            let is_asked =
                self.asked.remove_args.contains(&name) || self.asked.extra_args.iter().any(|a| a.name == name);
            let words = self.live.get(&slot).unwrap_or_default();
            let prefix = format!("--{name}=");
            let values: Option<Vec<_>> = items(&words).iter().map(|word| text(word).strip_prefix(&prefix)).collect();
            match values {
                _ if self.live.get(&slot) == self.expected.get(&slot) => {
                    let planned = entries::values_of(stored, &name);
                    if !is_asked && !planned.is_empty() && planned != self.live.values(&name) {
                        self.leave_out(&key, "kubeadm-config has a value that does not run");
                    }
                }
                Some(values) if !values.is_empty() => self.add(key, json!(values), is_asked),
                Some(_) if plain.get(&slot).is_none() => self.add(key, json!([]), is_asked),
                // kubeadm drops it too.
                Some(_) if name == "authorization-mode" && self.live.value("authorization-config").is_some() => {}
                Some(_) if is_asked => self.notes.push(format!("{key}: {STILL_SET}")),
                Some(_) => self.leave_out(&key, "kubeadm's default was deleted, which a spec cannot say"),
                None => {
                    self.leave_out(
                        &key,
                        &format!("it is not written as {prefix}VALUE, and that would restart the pod"),
                    );
                }
            }
        }
    }

    fn variables(&mut self) {
        for env in items(&self.live.container()["env"]).to_vec() {
            let name = text(&env["name"]);
            let slot = self.live.container_slot("env", name);
            // One that the spec's type cannot hold is left to the patch.
            let fits = serde_json::from_value::<EnvVar>(env.clone()).is_ok_and(|typed| json!(typed) == env);
            if fits && self.live.get(&slot) != self.expected.get(&slot) {
                let set = self.asked.extra_envs.iter().map(|asked| &asked.name);
                let is_asked = set.chain(&self.asked.remove_envs).any(|asked| asked == name);
                self.add(Key::Variable(self.live.component, name.into()), env.clone(), is_asked);
            }
        }
    }

    fn volumes(&mut self) {
        let component = self.live.component;
        for source in items(&self.live.pod["spec"]["volumes"]).to_vec() {
            let name = text(&source["name"]);
            let key = Key::Volume(component, name.into());
            let mounts = |manifest: &Manifest| -> Vec<_> {
                items(&manifest.container()["volumeMounts"]).iter().filter(|m| m["name"] == name).cloned().collect()
            };
            let own = mounts(&self.live);
            if self.expected.get(&Manifest::volume_slot(name)).as_ref() == Some(&source)
                && own == mounts(&self.expected)
            {
                continue;
            }
            if schema::is_locked(&key) {
                self.leave_out(&key, LOCKED);
                continue;
            }
            let [mount] = own.as_slice() else { continue };
            let volume = HostPathMount {
                name: name.into(),
                host_path: text(&source["hostPath"]["path"]).into(),
                mount_path: text(&mount["mountPath"]).into(),
                read_only: mount["readOnly"] == true,
                path_type: serde_json::from_value(source["hostPath"]["type"].clone()).ok(),
            };
            if component != Component::Etcd && stock::in_pod(&volume) == (source.clone(), mount.clone()) {
                let set = self.asked.extra_volumes.iter().map(|asked| &asked.name);
                let is_asked = set.chain(&self.asked.remove_volumes).any(|asked| asked == name);
                self.add(key, json!(volume), is_asked);
            }
        }
    }

    /// A patch for all that the entries so far do not say. That includes undoing what kubeadm would derive from them.
    fn the_rest(&mut self, shown: &Manifest) {
        let component = self.live.component;
        let mut layer = entries::layer(&self.entries);
        let found = serde_json::from_value(entries::section(&mut layer, component).take()).unwrap_or_default();
        let mut section = self.asked.clone();
        overrides::cover(&mut section, &found);
        let unpatched = self.stock.render(&self.live, &section);
        let mut from = patched(unpatched.clone(), &section);
        let mut to = pod::as_written(shown, &from);
        self.mark_dependent_flags(unpatched);

        let locked = from.differences(&to).into_iter().filter(|slot| self.is_locked(slot, [&from, &to]));
        for slot in locked.collect::<Vec<_>>() {
            to.set(&slot, from.get(&slot));
        }
        let mut take = |field| [&mut from, &mut to].map(|side| side.container_mut()?.as_object_mut()?.remove(field));
        let ([old, new], _, _) = (take("resources"), take("command"), take("args"));
        self.leave_out_credentials(&from, &mut to);
        // Nodes often share their resources and nothing else.
        let resources = pod::patch("", &old.unwrap_or(json!({})), &new.unwrap_or(json!({})))
            .map(|resources| json!({"spec": {"containers": [{"name": component.name(), "resources": resources}]}}));
        for (part, patch) in [("resources", resources), ("the rest", pod::patch("", &from.pod, &to.pod))] {
            let Some(patch) = patch else { continue };
            // kubectl takes a null in a resource as an order to leave the field out.
            let as_text = pod::has_null(&patch).then(|| yaml::emit(&patch).unwrap_or_else(|_| patch.to_string()));
            let entry = Entry::new(as_text.map_or(patch, Value::from));
            self.entries
                .insert(Key::Patch(component, part), Entry { is_local: !self.asked.patches.is_empty(), ..entry });
        }
    }

    /// Takes them out of `to`, so that no patch brings them.
    fn leave_out_credentials(&mut self, from: &Manifest, to: &mut Manifest) {
        for slot in from.differences(to) {
            let (field, value) = (fields::name(to, &slot), to.get(&slot).unwrap_or_default());
            let name = text(&value["name"]);
            let variable = Key::Variable(to.component, name.into());
            if slot == to.container_slot("env", name) && self.has_credential(&variable) {
                self.leave_out(&variable, private(&variable));
            } else if credential::is_in_value(&field, &value) {
                self.notes.push(left_out(&field, private(&Key::Patch(to.component, ""))));
            } else {
                continue;
            }
            to.set(&slot, from.get(&slot));
        }
    }

    fn is_locked(&self, slot: &Slot, sides: [&Manifest; 2]) -> bool {
        let (Slot::Field(_), component) = (slot, self.live.component) else { return false };
        let names = sides.into_iter().filter_map(|side| side.get(slot)).map(|item| text(&item["name"]).to_owned());
        let mut keys = names.flat_map(|name| [Key::Volume(component, name.clone()), Key::Variable(component, name)]);
        keys.any(|key| schema::is_locked(&key))
    }

    /// kubeadm must never get a flag without the mount or the probe that makes it work.
    fn mark_dependent_flags(&mut self, unpatched: Manifest) {
        let plain = self.stock.render(&self.live, &ComponentSpec::default());
        let (after, owned, secret_variables) = (self.live.clone(), Vec::new(), BTreeSet::new());
        let change = Plan { before: plain.clone(), unowned: plain, unpatched, after, owned, secret_variables };
        let mut findings = guards::check(&change, Facts::default());
        findings.retain(|finding| finding.guard == Some(Guard::NeedsPatch));
        let known = self.entries.clone();
        for (key, entry) in &mut self.entries {
            let Key::Flag(component, name) = key else { continue };
            entry.is_local |= findings.iter().any(|finding| finding.field == key.to_string());
            let mount = self.live.value(name).and_then(|path| self.live.mount_of(Path::new(&path)));
            entry.needs = mount.map(|mount| Key::Volume(*component, mount.name)).filter(|key| known.contains_key(key));
        }
    }

    fn image(&mut self) {
        let (component, config) = (self.live.component, self.stock.config);
        let image = text(&self.live.container()["image"]);
        let tag = if component == Component::Etcd {
            &config["etcd"]["local"]["imageTag"]
        } else {
            &config["kubernetesVersion"]
        };
        let program = self.live.program();
        if !text(tag).is_empty() && !image.ends_with(&format!("/{component}:{}", text(tag))) {
            let why = format!("{image} is not what kubeadm-config names, and only kubeadm upgrade sets it");
            self.notes.push(left_out(&self.live.field("image"), &why));
        }
        if program != [component.name()] {
            self.notes.push(left_out(&self.live.field("command"), LOCKED));
        }
    }
}
