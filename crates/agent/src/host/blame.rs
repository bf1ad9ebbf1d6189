//! Tells a failure of the change from a failure of its surroundings, which is worth another try.

use kubeturn_api::Outcome;
use kubeturn_core::fields;
use kubeturn_core::manifest::Manifest;

use crate::Content;
use crate::host::{self, http};
use crate::transaction::{Change, FailedAttempt, FileChange, FileKind};

/// `message` says what failed, given a sentence about what changed.
pub async fn blame(change: &Change, message: impl Fn(&str) -> String) -> FailedAttempt {
    let message = message(&fields::blame(&changed(change)));
    if !host::is_active("kubelet.service").await {
        FailedAttempt::new(Outcome::Interrupted, format!("kubelet.service stopped in mid-change: {message}"))
    } else if http::is_cut_off(&change.order.peers).await {
        FailedAttempt::new(
            Outcome::Interrupted,
            format!("the node could not reach any other control-plane node: {message}"),
        )
    } else {
        FailedAttempt::new(Outcome::RolledBack, message)
    }
}

fn changed(change: &Change) -> Vec<String> {
    let named = |file: &FileChange| {
        let parse = |content: &Option<Content>| {
            Manifest::parse(file.component, str::from_utf8(&content.as_ref()?.0).ok()?).ok()
        };
        match (&file.kind, parse(&file.old), parse(&file.new)) {
            (FileKind::Manifest, Some(old), Some(new)) => fields::changed(&old, &new),
            (FileKind::Dormant | FileKind::Kubelet, ..) => Vec::new(),
            _ => vec![file.path.display().to_string()],
        }
    };
    let of_kubelet = change.kubelet.iter().flat_map(|restart| restart.fields.clone());
    change.files.iter().flat_map(named).chain(of_kubelet).collect()
}
