//! Builds the files that a pod would see. Every folder is an overlay, so writes vanish and the host's sockets are dead.

use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component as Part, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::Component;
use kubeturn_core::manifest::{Manifest, Mount};
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use crate::transaction::{Disk, FileChange, RealDisk};

/// A larger file is a log, whose content does not matter.
const COPY_LIMIT: u64 = 16 << 20;
const MOST_LINKS: usize = 40;

/// Why the kubelet would refuse to start the pod, if it would.
pub fn missing_volume(manifest: &Manifest) -> Option<String> {
    manifest.mounts().into_iter().find_map(|mount| {
        let path = mount.host_path?;
        let kind = fs::metadata(&path).ok().map(|file| file.file_type());
        let fits = match mount.path_type.as_str() {
            "Directory" => kind.is_some_and(|kind| kind.is_dir()),
            "DirectoryOrCreate" => kind.is_none_or(|kind| kind.is_dir()),
            "File" => kind.is_some_and(|kind| kind.is_file()),
            "FileOrCreate" => kind.map_or(path.parent().is_some_and(Path::is_dir), |kind| kind.is_file()),
            "Socket" => kind.is_some_and(|kind| kind.is_socket()),
            "CharDevice" => kind.is_some_and(|kind| kind.is_char_device()),
            "BlockDevice" => kind.is_some_and(|kind| kind.is_block_device()),
            _ => true,
        };
        if fits {
            return None;
        }
        Some(format!(
            "the volume {} needs {} on the host to be of type {}",
            mount.name,
            path.display(),
            mount.path_type
        ))
    })
}

/// `scratch` is an empty folder in memory. `files` are changed as if on the host.
pub fn build(scratch: &Path, image: &Path, manifest: &Manifest, files: &[FileChange]) -> Result<PathBuf> {
    let root = scratch.join("root");
    overlay(&scratch.join("image"), image, &root)?;
    let proc = inside(&root, Path::new("/proc"))?;
    fs::create_dir_all(&proc)?;
    mount("proc", &proc, "proc", MountFlags::RDONLY, None)?;
    for device in ["/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"] {
        bind_file(Path::new(device), &inside(&root, Path::new(device))?)?;
    }
    for (index, file) in ["/etc/hosts", "/etc/resolv.conf"].into_iter().map(Path::new).enumerate() {
        copy_file(&scratch.join(format!("file-{index}")), file, &inside(&root, file)?)?;
    }

    let mut mounts = manifest.mounts();
    mounts.sort_by_key(|mount| mount.path.components().count());
    let mut read_only = Vec::new();
    for (index, mount) in mounts.iter().enumerate() {
        let target = inside(&root, &mount.path)?;
        let made = volume(&scratch.join(format!("volume-{index}")), manifest, mount, &target);
        made.with_context(|| format!("cannot mount the volume {}", mount.name))?;
        for file in files {
            let Some(relative) = mount.host_path.as_ref().and_then(|host| file.path.strip_prefix(host).ok()) else {
                continue;
            };
            let path = inside(&root, &mount.path.join(relative))?;
            match &file.new {
                Some(content) => {
                    path.parent().map_or(Ok(()), fs::create_dir_all)?;
                    RealDisk.write(&path, &content.0, file.mode)?;
                }
                None => RealDisk.remove(&path)?,
            }
        }
        if mount.read_only {
            read_only.push(target);
        }
    }
    empty_logs(&root, manifest)?;
    // Last, since one volume may need a mount point inside another.
    for target in read_only {
        mount_remount(&target, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(root)
}

/// An overlay copies a whole file into memory when it is opened for appending. Removing one copies nothing.
fn empty_logs(root: &Path, manifest: &Manifest) -> Result<()> {
    for value in manifest.flag_names().iter().flat_map(|flag| manifest.elements(flag)) {
        let named = PathBuf::from(manifest.expand(&value));
        if !named.is_absolute() || manifest.mount_of(&named).is_none_or(|mount| mount.read_only) {
            continue;
        }
        let path = inside(root, &named)?;
        if let Ok(log) = fs::metadata(&path)
            && log.is_file()
            && log.len() > COPY_LIMIT
        {
            fs::remove_file(&path)?;
            File::create(&path)?;
            mimic(&path, &log)?;
        }
    }
    Ok(())
}

fn volume(scratch: &Path, manifest: &Manifest, mount: &Mount, target: &Path) -> Result<()> {
    let holds_data = manifest.component == Component::Etcd
        && manifest.value("data-dir").is_some_and(|data| Path::new(&data).starts_with(&mount.path));
    match &mount.host_path {
        Some(source) if source.is_dir() && !holds_data => overlay(scratch, source, target),
        Some(source) if (source.exists() && !source.is_dir()) || mount.path_type == "FileOrCreate" => {
            copy_file(scratch, source, target)
        }
        source => {
            fs::create_dir_all(scratch)?;
            fs::create_dir_all(target)?;
            if let Some(Ok(original)) = source.as_ref().map(fs::metadata) {
                mimic(scratch, &original)?;
            }
            Ok(mount_bind(scratch, target)?)
        }
    }
}

fn overlay(scratch: &Path, source: &Path, target: &Path) -> Result<()> {
    let [lower, upper, work] = ["lower", "upper", "work"].map(|name| scratch.join(name));
    for folder in [&lower, &upper, &work, target] {
        fs::create_dir_all(folder)?;
    }
    mimic(&upper, &fs::metadata(source)?)?;
    // Through a bind mount, so that a comma or colon in a user's path cannot become an option.
    mount_bind(source, &lower)?;
    let options =
        CString::new(format!("lowerdir={},upperdir={},workdir={}", lower.display(), upper.display(), work.display()))?;
    mount("overlay", target, "overlay", MountFlags::empty(), options.as_c_str())
        .with_context(|| format!("cannot overlay {}", source.display()))
}

/// A socket, a device or a missing file becomes an empty file.
fn copy_file(copy: &Path, source: &Path, target: &Path) -> Result<()> {
    let original = fs::metadata(source).ok();
    let has_content = original.as_ref().is_some_and(|file| file.is_file() && file.len() <= COPY_LIMIT);
    fs::write(copy, if has_content { fs::read(source)? } else { Vec::new() })?;
    original.map_or(Ok(()), |original| mimic(copy, &original))?;
    bind_file(copy, target)
}

fn bind_file(source: &Path, target: &Path) -> Result<()> {
    if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    Ok(mount_bind(source, target)?)
}

fn mimic(path: &Path, original: &Metadata) -> Result<()> {
    std::os::unix::fs::chown(path, Some(original.uid()), Some(original.gid()))?;
    Ok(fs::set_permissions(path, original.permissions())?)
}

/// Resolves `path` as a process whose root is `root` would, so that no link or `..` leads out to the host.
pub fn inside(root: &Path, path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    let mut rest = path.to_path_buf();
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(root.join(resolved)) };
        let mut next = parts.as_path().to_path_buf();
        match part {
            Part::RootDir => resolved.clear(),
            Part::ParentDir => drop(resolved.pop()),
            Part::Normal(name) => match fs::read_link(root.join(&resolved).join(name)) {
                Ok(target) => {
                    links += 1;
                    ensure!(links < MOST_LINKS, "{} has too many links", path.display());
                    next = target.components().chain(next.components()).collect();
                }
                Err(_) => resolved.push(name),
            },
            Part::CurDir | Part::Prefix(_) => {}
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leaves_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("var")).unwrap();
        symlink("/run", root.join("var/run")).unwrap();
        symlink("../../../etc", root.join("var/up")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        for (path, expected) in
            [("/var/run/kms", "run/kms"), ("/var/up/x", "etc/x"), ("/../../etc/x", "etc/x"), ("/a/./b/", "a/b")]
        {
            assert_eq!(inside(root, Path::new(path)).unwrap(), root.join(expected), "{path}");
        }
        assert!(inside(root, Path::new("/loop")).is_err());
    }
}
