//! Where and how an API server stores Secrets, and what it answers when one is rewritten.

use crate::manifest::Manifest;

/// What every key in etcd starts with, without a final slash.
pub fn prefix(server: &Manifest) -> String {
    let given = server.value("etcd-prefix").unwrap_or("/registry".into());
    given.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
}

/// The URLs of the etcd that holds a resource of the core group.
pub fn servers(server: &Manifest, resource: &str) -> Vec<String> {
    let overrides = server.elements("etcd-servers-overrides");
    let own = overrides.iter().rev().find_map(|entry| entry.strip_prefix(&format!("/{resource}#")));
    let all = own.map_or_else(|| server.elements("etcd-servers"), |urls| urls.split(';').map(String::from).collect());
    all.into_iter().map(|url| if url.contains("://") { url } else { format!("https://{url}") }).collect()
}

/// The name of the key that a stored value needs, or `None` if it is in the clear. Any other provider's has a colon.
pub fn key_of(value: &[u8]) -> Option<String> {
    let mut parts = value.strip_prefix(b"k8s:enc:")?.split(|byte| *byte == b':').map(String::from_utf8_lossy);
    let [provider, version, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
    Some(if provider == "secretbox" && version == "v1" { name.into() } else { format!("{provider}:{name}") })
}

/// Who refused a write, without their reasons, which may quote the Secret.
pub fn refuser(message: &str) -> &str {
    let after = |words: &str| Some(message.find(words)? + words.len());
    let unreachable =
        || after("failed calling webhook \"").and_then(|name| Some(name + message[name..].find('"')? + 1));
    let ends = [after("denied the request"), after("denied request"), unreachable()];
    &message[..ends.into_iter().flatten().min().or(message.find(':')).unwrap_or(message.len())]
}

/// Before 3.5.23 and 3.6.5, a member that is defragmented while it applies a snapshot from the leader can be corrupted.
pub fn is_safe_to_defragment(etcd_version: &str) -> bool {
    let numbers: Option<Vec<u32>> = etcd_version.split('.').map(|number| number.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[3, 5, patch]) => patch >= 23,
        Some(&[major, minor, patch]) => (major, minor, patch) >= (3, 6, 5),
        _ => false,
    }
}
