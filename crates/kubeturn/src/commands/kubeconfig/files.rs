//! A person's kubeconfig files. As in kubectl, the first that has a name is the one that counts.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kubeturn_core::rotation::kubeconfig::embedded;
use kubeturn_core::yaml;
use serde_json::{Map, Value};

#[derive(Clone, Copy)]
pub enum Kind {
    Cluster,
    User,
}

struct File {
    path: PathBuf,
    text: String,
    config: Value,
    is_changed: bool,
}

pub struct Files(Vec<File>);

impl Files {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| {
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            // The parser's message quotes the file, which holds credentials.
            let config =
                yaml::parse(&text).ok().with_context(|| format!("{} is not one YAML document", path.display()))?;
            Ok(File { path: path.clone(), text, config, is_changed: false })
        };
        paths.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The entry's fields, its file's path, and that file's mark of a change.
    fn entry(&mut self, kind: Kind, name: &str) -> Result<(&mut Map<String, Value>, &Path, &mut bool)> {
        let (list, key) = match kind {
            Kind::Cluster => ("clusters", "cluster"),
            Kind::User => ("users", "user"),
        };
        let found = self.0.iter_mut().find_map(|file| {
            let entry = file.config.get_mut(list)?.as_array_mut()?.iter_mut().find(|entry| entry["name"] == name)?;
            Some((entry.get_mut(key)?.as_object_mut()?, file.path.as_path(), &mut file.is_changed))
        });
        found.with_context(|| format!("the kubeconfig has no {key} named '{name}'"))
    }

    /// What the field embeds, or the content of the file that it names.
    pub fn content(&mut self, kind: Kind, name: &str, field: &str) -> Result<Option<String>> {
        let (fields, path, _) = self.entry(kind, name)?;
        if let Some(content) = fields.get(&format!("{field}-data")).and_then(embedded).filter(|it| !it.is_empty()) {
            return Ok(Some(content));
        }
        let Some(file) = fields.get(field).and_then(Value::as_str).filter(|it| !it.is_empty()) else { return Ok(None) };
        let file = path.with_file_name("").join(file);
        fs::read_to_string(&file).map(Some).with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn set(&mut self, kind: Kind, name: &str, field: &str, value: &str) -> Result<()> {
        let (fields, _, is_changed) = self.entry(kind, name)?;
        fields.insert(field.into(), value.into());
        *is_changed = true;
        Ok(())
    }

    /// A file that the field named is left alone, since others may read it. Returns the content in base64.
    pub fn embed(&mut self, kind: Kind, name: &str, field: &str, content: &str) -> Result<String> {
        let data = BASE64_STANDARD.encode(content);
        self.entry(kind, name)?.0.remove(field);
        self.set(kind, name, &format!("{field}-data"), &data).map(|()| data)
    }

    /// Returns each file that changed, with the copy of what it was.
    pub fn write(self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let changed = self.0.into_iter().filter(|file| file.is_changed);
        changed.map(|file| file.write().with_context(|| format!("cannot write {}", file.path.display()))).collect()
    }
}

impl File {
    fn write(&self) -> Result<(PathBuf, PathBuf)> {
        // A link stays a link.
        let path = self.path.canonicalize()?;
        let copy = PathBuf::from(format!("{}.before-{}", path.display(), Timestamp::now().strftime("%Y%m%d-%H%M%S")));
        for (target, text) in [(&copy, self.text.clone()), (&path, yaml::rewrite(&self.text, &self.config)?)] {
            // It holds a key, so it is for its owner alone.
            let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
            draft.write_all(text.as_bytes())?;
            keep_owner(&path, draft.path())?;
            draft.as_file().sync_all()?;
            draft.persist(target)?;
        }
        Ok((path, copy))
    }
}

/// Under sudo, the file would otherwise become root's.
fn keep_owner(old: &Path, new: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::{MetadataExt, chown};
    let owner = fs::metadata(old)?.uid();
    if fs::metadata(new)?.uid() == owner { Ok(()) } else { chown(new, Some(owner), None) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_file_with_a_name_is_changed_and_keeps_the_rest() {
        let folder = tempfile::tempdir().unwrap();
        let cluster =
            "clusters:\n- name: a\n  cluster:\n    certificate-authority: ca.crt\n    server: https://old:6443\n";
        let paths = ["users", "first", "second"].map(|name| folder.path().join(name));
        fs::write(folder.path().join("ca.crt"), "old CA").unwrap();
        for (path, text) in paths.iter().zip(["users: []\n", &format!("# mine\n{cluster}"), cluster]) {
            fs::write(path, text).unwrap();
        }
        let mut files = Files::read(&paths).unwrap();
        assert_eq!(files.content(Kind::Cluster, "a", "certificate-authority").unwrap().unwrap(), "old CA");
        files.embed(Kind::Cluster, "a", "certificate-authority", "new CA").unwrap();
        let [(written, copy)] = &files.write().unwrap()[..] else { panic!("not one file") };

        assert!(written.ends_with("first"));
        assert_eq!(fs::read_to_string(copy).unwrap(), format!("# mine\n{cluster}"));
        let new = fs::read_to_string(written).unwrap();
        assert!(new.starts_with("# mine\n") && !new.contains("ca.crt"), "{new}");
        let content = Files::read(&paths).unwrap().content(Kind::Cluster, "a", "certificate-authority");
        assert_eq!(
            (content.unwrap().unwrap(), fs::read_to_string(&paths[2]).unwrap()),
            ("new CA".into(), cluster.into())
        );
    }
}
