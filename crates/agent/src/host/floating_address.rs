//! A control-plane endpoint that is no load balancer, but an address which one node holds at a time.
//!
//! Its keeper, such as kube-vip, renews a Lease through its own node's API server. If that server just stops, clients
//! have none until the Lease runs out. Nothing here fails: what follows works without it, only with that outage.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kubeturn_api::Order;
use kubeturn_core::{items, kubeadm};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::control_plane::ControlPlane;
use super::cri::Container;
use super::other_pods::OtherPod;
use crate::host::{self, http};

/// By its container's name, it is found in a DaemonSet too.
const KUBE_VIP: &str = "kube-vip";
/// The kubelet starts the keeper again at once, and it may win the Lease back.
const MOST_STOPS: usize = 3;
/// The others look at the Lease every 2 s or so.
const MOVES_WITHIN: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(200);
const REVIVE_EVERY: Duration = Duration::from_secs(2);
/// The kubelet must have seen a container before it is removed.
const KUBELET_NOTICES: SignedDuration = SignedDuration::from_secs(5);

pub struct FloatingAddress {
    /// The endpoint's name or address.
    host: String,
    is_alone: bool,
    looked: Option<Instant>,
}

impl FloatingAddress {
    /// `None` if the cluster has no endpoint. Whether it floats shows only when it is needed.
    pub fn new(order: &Order) -> Option<Self> {
        let host = kubeadm::endpoint_host(&order.kubeadm.stored)?.into();
        Some(Self { host, is_alone: order.peers.is_empty(), looked: None })
    }

    /// For when this node's API server is about to stop. A keeper that gets SIGTERM gives its Lease up at once.
    pub async fn hand_over(&self, node: &ControlPlane) -> Result<()> {
        if self.is_alone || !http::accepts_connections(&node.api_server()).await {
            return Ok(());
        }
        for _ in 0..MOST_STOPS {
            let mut keepers = self.keepers(node).await?;
            keepers.retain(Container::is_running);
            if keepers.is_empty() {
                return Ok(());
            }
            let Some(address) = self.held_here(node).await? else { return Ok(()) };
            for keeper in keepers {
                node.runtime.stop(&keeper.id).await?;
            }
            if has_moved(address, node.endpoint.port()).await? {
                tracing::info!("handed the address {address} to another node");
                return Ok(());
            }
        }
        anyhow::bail!("no other node takes the address of {}", self.host)
    }

    /// A lone node's keeper exits whenever its API server has been away. The kubelet would let it wait longer each
    /// time, with the API out of reach meanwhile, but starts one at once if the dead containers are gone.
    pub async fn revive_keeper(&mut self, node: &ControlPlane) -> Result<()> {
        if !self.is_alone || self.looked.is_some_and(|looked| looked.elapsed() < REVIVE_EVERY) {
            return Ok(());
        }
        self.looked = Some(Instant::now());
        let keepers = self.keepers(node).await?;
        if keepers.iter().all(|keeper| keeper.has_exited() && keeper.created() + KUBELET_NOTICES < Timestamp::now()) {
            for dead in keepers {
                node.runtime.remove(&dead.id).await?;
            }
        }
        Ok(())
    }

    async fn keepers(&self, node: &ControlPlane) -> Result<Vec<Container>> {
        match OtherPod::all().iter().find(|pod| pod.keeps_address(&self.host)) {
            Some(pod) => pod.containers(&node.runtime).await,
            None => node.runtime.containers_named(KUBE_VIP).await,
        }
    }

    async fn held_here(&self, node: &ControlPlane) -> Result<Option<IpAddr>> {
        for address in tokio::net::lookup_host((self.host.as_str(), 0)).await?.map(|socket| socket.ip()) {
            if address != node.endpoint.ip() && !address.is_loopback() && is_here(address).await? {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }
}

async fn is_here(address: IpAddr) -> Result<bool> {
    let listed =
        host::output(host::command("ip").args(["-json", "address", "show", "to", &address.to_string()])).await?;
    Ok(!items(&serde_json::from_str::<Value>(&listed)?).is_empty())
}

async fn has_moved(address: IpAddr, port: u16) -> Result<bool> {
    let (deadline, server) = (Instant::now() + MOVES_WITHIN, http::authority(&address.to_string(), port));
    while Instant::now() < deadline {
        // In this order, since the answer may be this node's own.
        if http::accepts_connections(&server).await && !is_here(address).await? {
            return Ok(true);
        }
        sleep(POLL).await;
    }
    Ok(false)
}
