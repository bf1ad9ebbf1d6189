//! The order of control-plane nodes.

use std::collections::BTreeSet;

use kubeturn_api::{Component, EtcdMember};

use super::{Ledger, Node, Snapshot, gate};

pub(super) type Work<'a> = (&'a Node, BTreeSet<Component>);

/// Repairs first, then nodes with nothing to restart, then etcd followers zone by zone with the controller's own
/// node last among them, and the etcd leader last of all.
pub(super) fn first<'a>(seen: &Snapshot, ledger: &Ledger, work: Vec<Work<'a>>) -> Option<Work<'a>> {
    let members = ledger.etcd.iter().filter_map(|sighting| sighting.view.as_ref()).flat_map(|view| &view.members);
    let leader = members.into_iter().find(|member| member.leader);
    let leads = |node: &Node| leader.is_some_and(|leader| is_member(leader, &node.name, &node.addresses));
    let is_own = |node: &Node| ledger.rollout.controller_node.as_ref() == Some(&node.name);
    let zone_of =
        |wanted: &dyn Fn(&Node) -> bool| seen.control_plane().find(|node| wanted(node)).map(|node| &node.zone);
    let (own_zone, leaders_zone) = (zone_of(&|node| is_own(node) && !leads(node)), zone_of(&leads));

    work.into_iter().filter(|(node, _)| node.is_ready()).min_by_key(|(node, restarts)| {
        let urgency = (!gate::repairs(seen, node, restarts), !restarts.is_empty(), seen.down(node).is_empty());
        let zone = (own_zone == Some(&node.zone), leaders_zone == Some(&node.zone), &node.zone);
        (urgency, leads(node), zone, is_own(node), &node.name)
    })
}

pub(super) fn is_member(member: &EtcdMember, node: &str, addresses: &[String]) -> bool {
    member.name == node || addresses.contains(&member.address)
}
