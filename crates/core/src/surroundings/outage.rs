//! When clients lose the API during a change.

use std::collections::BTreeSet;

use kubeturn_api::Component;

/// kube-vip's, in `kube-system`.
pub const ADDRESS_LEASE: &str = "plndr-cp-lock";

/// The API has no load balancer, but an address that moves between control-plane nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FloatingAddress {
    /// A Node's name or its hostname. It is empty for a moment while the address moves.
    pub holder: String,
    pub lease_seconds: i32,
}

impl FloatingAddress {
    pub fn is_held_by(&self, name: &str, addresses: &[String]) -> bool {
        self.holder == name || addresses.contains(&self.holder)
    }
}

pub struct Topology<'a> {
    pub control_plane_nodes: usize,
    pub floating_address: Option<&'a FloatingAddress>,
    /// `controlPlaneEndpoint` is the address of this one node.
    pub only_server: Option<&'a str>,
    /// `rollout.controlPlane.standIn`.
    pub stand_in: Option<bool>,
}

impl Topology<'_> {
    /// By default a node gets one if clients have no other server.
    pub fn wants_stand_in(&self, node: &str) -> bool {
        self.stand_in.unwrap_or(self.control_plane_nodes == 1 || self.only_server == Some(node))
    }

    /// Whether only a stand-in keeps the API up while an API server restarts.
    pub fn rests_on_stand_in(&self) -> bool {
        self.stand_in != Some(false) && (self.control_plane_nodes == 1 || self.only_server.is_some())
    }
}

/// What will be unavailable if these components restart on every control-plane node. `no_stand_in` is why a node that
/// should have one cannot run it. The times are those of `docs/speed.md`.
pub fn expected(topology: &Topology, restarts: &BTreeSet<Component>, no_stand_in: Option<&str>) -> Option<String> {
    let nodes = topology.control_plane_nodes;
    // A node's API server stops while its etcd restarts.
    let restarts_etcd = restarts.contains(&Component::Etcd);
    if !restarts_etcd && !restarts.contains(&Component::ApiServer) {
        return None;
    }
    if nodes <= 2 && restarts_etcd {
        return Some("the API is down for about 15 s while etcd restarts, since it cannot spare a member".into());
    }
    let has_stand_in = topology.rests_on_stand_in() || topology.stand_in == Some(true);
    if has_stand_in && !restarts_etcd && no_stand_in.is_none() {
        // Its keeper calls the real server on a loopback address, and lets go without it.
        let dropped = "the floating address may be gone for about 10 s, since its keeper does not use the stand-in";
        return topology.floating_address.map(|_| dropped.into());
    }
    let cause = match no_stand_in {
        _ if restarts_etcd => "no stand-in can serve without its etcd".into(),
        Some(why) => format!("no stand-in can run there: {why}"),
        None => "rollout.controlPlane.standIn is false".into(),
    };
    if nodes == 1 {
        Some(format!("the API is down for about 10 s while its only server restarts, since {cause}"))
    } else if let Some(FloatingAddress { lease_seconds, .. }) = topology.floating_address {
        Some(format!(
            "the API's floating address moves to another node, which cuts every connection and takes a few seconds; \
             {lease_seconds} s if its keeper does not give up the Lease {ADDRESS_LEASE}"
        ))
    } else {
        let (node, seconds) = (topology.only_server?, if restarts_etcd { 15 } else { 10 });
        Some(format!(
            "the API is down for about {seconds} s while the server on {node} restarts, since controlPlaneEndpoint is \
             its address and {cause}"
        ))
    }
}
