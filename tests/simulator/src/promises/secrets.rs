//! The promises about encrypted Secrets.

use kubeturn_core::encryption;

use super::{Verdict, no_host, require};
use crate::Cluster;

fn is_flag_published(cluster: &Cluster) -> bool {
    let config = &cluster.api.kubeadm.config;
    !encryption::published(config, false).read(config).values.is_empty()
}

/// By every server: also one that is down, one that undoes its change, and one that kubeadm renders anew.
pub(super) fn readable(cluster: &Cluster) -> Verdict {
    let in_use = cluster.secrets.in_use();
    if cluster.has_had_stray {
        let is_read = |key| {
            cluster.hosts.iter().any(|host| host.keys.keyring.reads.contains(key) || host.keys.kept.contains(key))
        };
        return require(in_use.iter().all(is_read), "no node has the key of some Secret");
    }
    no_host(cluster, "a Secret cannot be read on", |host| {
        !in_use.is_subset(&host.keys.keyring.reads) || !in_use.is_subset(&host.keyring().reads)
    })?;
    if is_flag_published(cluster) {
        no_host(cluster, "kubeadm-config names a file that is missing on", |host| host.keyring().reads.is_empty())
    } else {
        require(in_use.is_empty(), "Secrets are encrypted, and kubeadm-config lacks the flag")
    }
}

/// What `Ready` means for Secrets.
pub(super) fn encrypted_as_asked(cluster: &Cluster) -> Verdict {
    let writes = &cluster.hosts[0].keys.keyring.writes;
    no_host(cluster, "Ready with other keys than the one in use on", |host| {
        host.keys.keyring.writes != *writes || !host.keys.keyring.reads.iter().eq(writes)
    })?;
    require(cluster.secrets.stored.iter().all(|key| key == writes), "Ready with a Secret left to rewrite")?;
    require(is_flag_published(cluster) == writes.is_some(), "Ready with the wrong flag in kubeadm-config")?;
    let Some(wish) = cluster.api.spec().and_then(|spec| spec.secrets_encryption) else { return Ok(()) };
    let suits = |key: &String| wish.key_version.is_none_or(|version| encryption::version(key) == Some(version));
    require(writes.as_ref().map_or(!wish.enabled, |key| wish.enabled && suits(key)), "Ready with the wrong key")
}
