//! The API server's flag in `kubeadm-config`. Without it, kubeadm would write servers that cannot read the Secrets.

use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::decision::{ConfigMap, Flow, GO_ON};
use crate::rollout::shared::publisher;
use crate::{encryption, kubeadm};

/// Puts it back if it has gone, unless someone has set it to a file of their own.
pub fn keep(ctx: &mut Ctx) -> Flow {
    let seen = ctx.seen;
    let is_wanted = ctx.ledger().encryption.is_published && seen.config.is_some();
    let is_free = seen.kubeadm.as_ref().is_ok_and(|stored| encryption::foreign_in(&stored.config).is_none());
    if is_wanted && is_free { publish(ctx, true) } else { GO_ON }
}

/// Goes on once `kubeadm-config` has the flag, or lacks it.
pub fn publish(ctx: &mut Ctx, is_set: bool) -> Flow {
    ctx.encryption().is_published = is_set;
    let Ok(stored) = &ctx.seen.kubeadm else { return GO_ON };
    let (stored, in_hand) = (&stored.config, ctx.ledger().encryption.publishing);
    let entries = encryption::published(stored, is_set);
    if entries.read(stored) != entries {
        let attempt = in_hand.unwrap_or_else(|| ctx.next_attempt());
        ctx.encryption().publishing = Some(attempt);
        return publisher::write(ConfigMap::Kubeadm, kubeadm::apply(stored, &[entries]), attempt);
    }
    if in_hand.is_none() {
        return GO_ON;
    }
    ctx.encryption().publishing = None;
    // A join that began without the flag must show in the roll call.
    ctx.own().forget_roll_call();
    publisher::progress(ConfigMap::Kubeadm).wait()
}
