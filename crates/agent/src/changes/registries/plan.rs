//! Works out containerd's new files, and whether they may go ahead. Writes nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kubeturn_api::{Difference, Guard, Order, Outcome, Registry, Task};
use kubeturn_core::drift::UNSET;
use kubeturn_core::guards::Finding;
use kubeturn_core::registries::containerd::{Choice, Edit};
use kubeturn_core::registries::{self, FIELD, hosts};

use crate::Content;
use crate::host::containerd::{self, Containerd};
use crate::host::cri::Runtime;
use crate::host::kubelet::setup::read_if_there;
use crate::transaction::{Disk, FailedAttempt, FileChange, RealDisk, Record, RuntimeRecord};

const KEY: &str = "containerd's config_path";

#[derive(Default)]
pub struct RegistryPlan {
    pub files: Vec<FileChange>,
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
    /// Those that kubeturn has made or will make.
    pub folders: BTreeSet<PathBuf>,
    pub record: Option<RuntimeRecord>,
    /// Those whose pulls will go another way.
    pub changed: Vec<Registry>,
    pub restart: Option<Restart>,
}

pub struct Restart {
    pub containerd: Containerd,
    /// Its configuration before and after.
    pub old: String,
    pub new: String,
}

fn refused(why: &str) -> FailedAttempt {
    FailedAttempt::new(Outcome::Refused, format!("{FIELD} cannot be set here: {why}."))
}

pub async fn plan(order: &Order, committed: &Record) -> Result<RegistryPlan, FailedAttempt> {
    let wanted = &order.settings.container_runtime.registries;
    if wanted.is_empty() && committed.runtime.is_none() {
        return Ok(RegistryPlan::default());
    }
    let earlier = committed.runtime.clone().unwrap_or_default();
    let mut plan = RegistryPlan { folders: earlier.folders.clone(), ..RegistryPlan::default() };
    let mut record = RuntimeRecord::default();
    let (name, version) = Runtime::new(&order.node)?.version().await?;
    let containerd = if name == "containerd" { Some(Containerd::find(version).await?) } else { None };
    match &containerd {
        _ if wanted.is_empty() => plan.take_back_key(&earlier, containerd.as_ref()).await?,
        None => return Err(refused(&format!("the container runtime is {name}, and only containerd is supported"))),
        Some(containerd) => {
            let home = plan.find_home(containerd, wanted, &earlier, &mut record).await?;
            for registry in wanted {
                plan.add(registry, &home, &earlier, &mut record)?;
            }
        }
    }
    plan.give_back_files(&earlier, &record)?;
    if let Some(containerd) = containerd {
        plan.restart_if_needed(containerd, wanted)?;
    }
    if !wanted.is_empty() {
        plan.folders.extend(plan.files.iter().flat_map(|file| missing_folders(&file.path)));
        let kept: Vec<_> = record.originals.keys().chain(record.config.iter().map(|edit| &edit.path)).collect();
        record.folders = plan.folders.clone();
        record.folders.retain(|folder| kept.iter().any(|path| path.starts_with(folder)));
        plan.record = Some(record);
    }
    Ok(plan)
}

impl RegistryPlan {
    /// The folder of the registries' folders. Plans the edit of containerd's configuration, if it needs one.
    async fn find_home(
        &mut self,
        containerd: &Containerd,
        wanted: &[Registry],
        earlier: &RuntimeRecord,
        record: &mut RuntimeRecord,
    ) -> Result<PathBuf, FailedAttempt> {
        let path = &containerd.config;
        let about_file = |why: String| refused(&format!("{} {why}", path.display()));
        let text = read_if_there(path)?;
        let now = containerd.registries(text.as_deref().unwrap_or_default()).await?;
        let Choice { folder, needs_edit, affected } = now.choose().map_err(about_file)?;
        if !needs_edit {
            record.config.clone_from(&earlier.config);
            return Ok(folder);
        }
        if let Some(other) = affected.iter().find_map(|home| other_host(home, &folder, wanted, earlier)) {
            return Err(refused(&format!(
                "{KEY} has to be {} alone, and that would change whether containerd reads {}. Move that folder, or set \
                 the key yourself",
                folder.display(),
                other.display()
            )));
        }
        let edit = Edit::new(path, text, &folder, now.is_version_1).map_err(about_file)?;
        if containerd.registries(&edit.written).await?.folders != [folder.clone()] {
            return Err(about_file(format!("imports a file that wins over it; set {KEY} there, to one folder")));
        }
        let found = std::env::join_paths(&now.folders).map_err(anyhow::Error::from)?.display().to_string();
        let found = if found.is_empty() { UNSET } else { &found };
        self.differences.push(Difference::new(KEY, &folder.display().to_string(), found));
        self.files.extend(FileChange::on_demand(path.clone(), Some(edit.written.clone().into()))?);
        record.config = Some(edit);
        Ok(folder)
    }

    async fn take_back_key(&mut self, earlier: &RuntimeRecord, containerd: Option<&Containerd>) -> Result<()> {
        let Some(edit) = &earlier.config else { return Ok(()) };
        let now = read_if_there(&edit.path)?;
        if let Some(containerd) = containerd
            && let Some(home) = containerd.registries(&edit.written).await?.folders.first()
            && let Some(other) = other_host(home, home, &[], earlier)
        {
            self.warnings.push(format!("{KEY} stays set, since {} needs it", other.display()));
            return Ok(());
        }
        let back = edit.take_back(now.as_deref()).map_err(|why| anyhow!("{} {why}", edit.path.display()))?;
        if let Some(change) = FileChange::on_demand(edit.path.clone(), back.map(Into::into))? {
            self.differences.push(Difference::new(KEY, "as it was found", "set by kubeturn"));
            self.files.push(change);
        }
        Ok(())
    }

    fn add(
        &mut self,
        registry: &Registry,
        home: &Path,
        earlier: &RuntimeRecord,
        record: &mut RuntimeRecord,
    ) -> Result<()> {
        let host = registries::tidy_host(&registry.host).map_err(|why| anyhow!(why))?;
        let mut names = hosts::folder_names(&host).into_iter().map(|name| home.join(name));
        let folder = names.find(|folder| folder.is_dir()).unwrap_or_else(|| home.join(&host));
        let original = |path: &Path| match earlier.originals.get(path) {
            Some(original) => Ok(original.clone()),
            None => RealDisk.read(path).map(|bytes| bytes.map(Content)),
        };
        let main = folder.join(hosts::FILE);
        let has_own_file = original(&main)?.is_some();
        if has_own_file && !earlier.originals.contains_key(&main) {
            self.warnings.push(format!(
                "{} replaces {} until it leaves the spec",
                registries::field(&host),
                main.display()
            ));
        }
        let found = if has_own_file { Vec::new() } else { names_in(&folder) };
        let mut changes = Vec::new();
        for (name, text) in hosts::files(registry, &found) {
            let path = folder.join(name);
            record.originals.insert(path.clone(), original(&path)?);
            changes.extend(FileChange::on_demand(path, Some(text.into()))?);
        }
        if let Some(last) = changes.last() {
            self.differences.push(describe(&host, last));
            self.changed.push(registry.clone());
        }
        self.files.extend(changes);
        Ok(())
    }

    /// Each `hosts.toml` goes before the CAs that it names, since its name sorts first.
    fn give_back_files(&mut self, earlier: &RuntimeRecord, record: &RuntimeRecord) -> Result<()> {
        for (path, original) in earlier.originals.iter().filter(|(path, _)| !record.originals.contains_key(*path)) {
            let Some(change) = FileChange::on_demand(path.clone(), original.clone())? else { continue };
            if path.ends_with(hosts::FILE) {
                let host = path.parent().and_then(Path::file_name).unwrap_or_default().display().to_string();
                self.differences.push(describe(&host, &change));
            }
            self.files.push(change);
        }
        Ok(())
    }

    fn restart_if_needed(&mut self, containerd: Containerd, wanted: &[Registry]) -> Result<()> {
        let edit = self.files.iter().find(|file| file.path == containerd.config);
        // A key that someone has set without a restart would leave the new files unread.
        if edit.is_none() && (self.changed.is_empty() || !containerd.may_lag()) {
            return Ok(());
        }
        let old = read_if_there(&containerd.config)?.unwrap_or_default();
        let new = edit.map_or_else(|| old.clone(), |edit| text(edit.new.as_ref()).unwrap_or_default());
        self.changed = wanted.to_vec();
        self.restart = Some(Restart { containerd, old, new });
        Ok(())
    }
}

fn text(content: Option<&Content>) -> Option<String> {
    content.map(|content| String::from_utf8_lossy(&content.0).into())
}

fn describe(host: &str, change: &FileChange) -> Difference {
    let field = registries::field(host);
    if !change.path.ends_with(hosts::FILE) {
        return Difference::new(&format!("{field}.ca"), "the spec's certificates", "others");
    }
    let [new, old] = [&change.new, &change.old]
        .map(|content| text(content.as_ref()).map_or(UNSET.into(), |text| hosts::describe(&text)));
    Difference::new(&field, &new, &if new == old { format!("{old}, with other settings") } else { old })
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names: BTreeSet<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.into_iter().collect()
}

fn missing_folders(file: &Path) -> Vec<PathBuf> {
    file.ancestors().skip(1).take_while(|folder| !folder.exists()).map(PathBuf::from).collect()
}

/// A registry's folder in `home` that kubeturn neither has written in nor will. It writes only in `own`.
fn other_host(home: &Path, own: &Path, wanted: &[Registry], earlier: &RuntimeRecord) -> Option<PathBuf> {
    let named: Vec<_> = wanted.iter().flat_map(|registry| hosts::folder_names(&registry.host)).collect();
    let others = names_in(home).into_iter().filter(|name| home != own || !named.contains(name));
    let is_written = |folder: &Path| earlier.originals.contains_key(&folder.join(hosts::FILE));
    others.map(|name| home.join(name)).find(|folder| !is_written(folder) && !names_in(folder).is_empty())
}

/// An undo goes ahead whatever the cost, since the change has paid it already.
pub async fn check_restart(order: &Order) -> Result<(), FailedAttempt> {
    let Some(harm) = containerd::harm_of_restart().await?.filter(|_| order.task != Task::Undo) else { return Ok(()) };
    let problem = format!("needs a restart of containerd, and {harm}");
    let finding = Finding { guard: Some(Guard::EndsPods), field: FIELD.into(), problem };
    if finding.is_waived(&order.accept_risks) {
        return Ok(());
    }
    Err(FailedAttempt::new(Outcome::Refused, finding.to_string()))
}

/// A configuration that kubeturn would now refuse is drift too, and must not hide the rest.
pub async fn drift(order: &Order, committed: &Record) -> Result<Vec<Difference>, FailedAttempt> {
    match plan(order, committed).await {
        Ok(plan) => Ok(plan.differences),
        Err(refusal) if refusal.outcome == Outcome::Refused => {
            Ok(vec![Difference::new(FIELD, "in effect", &refusal.message)])
        }
        Err(failure) => Err(failure),
    }
}
