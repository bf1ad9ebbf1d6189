//! Notes when a `kubeadm upgrade` begins and ends, so that what it drops can be put back.

use super::Duty;
use crate::rollout::ledger::Upgrade;
use crate::rollout::shared::upgrade;

pub fn follow_upgrade(ctx: &mut Duty) {
    let seen = ctx.seen;
    if seen.config.is_none() {
        return;
    }
    if upgrade::signs(seen, ctx.ledger()).is_some() {
        ctx.own().upgrade = Some(Upgrade::default());
        return;
    }
    let is_own = ctx.ledger().upgrade.is_some();
    let record = ctx.own();
    if let Some(version) = upgrade::versions(seen).pop_first() {
        // The controller may have been away for all of it.
        if !is_own && record.version.as_ref().is_some_and(|earlier| earlier != version) {
            record.upgrade = Some(Upgrade::default());
        }
        record.version = Some(version.clone());
    }
    if let Some(upgrade) = &mut record.upgrade {
        upgrade.ended.get_or_insert(seen.now);
    }
}
