//! The folder for kubeadm's `--patches`, which carries through an upgrade what kubeadm's ConfigMaps cannot hold.
//!
//! Nothing that runs reads it, so nothing restarts. Files that people have put there stay.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use kubeturn_core::manifest::carry;

use super::{HostChange, Inputs, Pending, Plan};
use crate::layout;
use crate::transaction::FileChange;

pub struct Patches;

impl HostChange for Patches {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            if inputs.control_plane.is_some() {
                let mut wanted = carry::core_dns(&inputs.order.settings.core_dns);
                wanted.append(&mut plan.patches);
                plan.files.extend(changes(wanted)?);
            }
            Ok(())
        })
    }
}

fn changes(mut wanted: carry::Files) -> Result<Vec<FileChange>> {
    let folder = Path::new(layout::PATCHES);
    let present = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let present = present.map(|entry| entry.file_name().display().to_string()).filter(|name| carry::is_own(name));
    let names: BTreeSet<_> = present.chain(wanted.keys().cloned()).collect();
    let change = |name| FileChange::dormant(folder.join(name), wanted.remove(name)).transpose();
    names.iter().filter_map(change).collect()
}
