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
    pub has_stand_in: bool,
}

/// What will be unavailable if these components restart on every control-plane node.
pub fn expected(topology: &Topology, restarts: &BTreeSet<Component>) -> Option<String> {
    let nodes = topology.control_plane_nodes;
    let restarts_etcd = restarts.contains(&Component::Etcd);
    // A node's API server stops while its etcd restarts.
    let stops_servers = restarts_etcd || (restarts.contains(&Component::ApiServer) && !topology.has_stand_in);
    if nodes <= 2 && restarts_etcd {
        Some("the API is down while etcd restarts, since it cannot spare a member".into())
    } else if !stops_servers {
        None
    } else if nodes == 1 {
        Some("the API is down while its only server restarts; rollout.controlPlane.standIn avoids that".into())
    } else if let Some(FloatingAddress { lease_seconds, .. }) = topology.floating_address {
        Some(format!(
            "the API's floating address moves to another node, which cuts every connection and takes a few seconds; \
             {lease_seconds} s if its keeper does not give up the Lease {ADDRESS_LEASE}"
        ))
    } else {
        let node = topology.only_server?;
        Some(format!("the API is down while the server on {node} restarts, since controlPlaneEndpoint is its address"))
    }
}
