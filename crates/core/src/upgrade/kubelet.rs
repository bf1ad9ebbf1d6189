//! What an upgrade does to the kubelet's own files.

use kubeturn_api::Version;

use crate::document::tree::Tree;

/// The kubelet rejects this flag from here on, and kubeadm takes it out of its own file.
const PAUSE_FLAG: (&str, Version) = ("--pod-infra-container-image=", Version::new(1, 35, 0));

/// kubeadm writes `config.yaml` afresh. This takes what it adds, and keeps each value that the node has.
pub fn keep_own_values(written: &Tree, own: &Tree) -> Tree {
    let mut config = own.clone();
    for (field, value) in written {
        // Part of a map such as `evictionHard` has another meaning than the whole, so no map is merged.
        if own.get(field).is_none_or(|present| present == "") {
            config.insert(field.clone(), value.clone());
        }
    }
    config
}

/// kubeadm's flags file as it will be, as far as that decides whether the new kubelet starts.
pub fn expected_flags(file: &str, target: Version) -> String {
    let (flag, since) = PAUSE_FLAG;
    let Some((before, rest)) = file.split_once(flag).filter(|_| target >= since) else { return file.into() };
    format!("{before}{}", rest.trim_start_matches(|c: char| !c.is_whitespace() && c != '"'))
}
