//! Changes to where a component listens.

use std::net::IpAddr;

use kubeturn_api::{Component, Guard};

use super::Change;
use crate::manifest::{Manifest, Probe};

pub(super) fn check(change: &mut Change) {
    let Change { before, after, .. } = *change;
    for flag in ["bind-address", "listen-client-urls", "listen-metrics-urls"] {
        let old = listeners(before, flag);
        let is_new = |address: &IpAddr| old.iter().all(|(known, _)| known != address);
        let mut addresses = listeners(after, flag).into_iter().map(|(address, _)| address);
        if let Some(address) = addresses.find(|a| !a.is_loopback() && !a.is_unspecified() && is_new(a)) {
            let problem = format!(
                "names {address}, which only one node can bind, and every node gets this flag. Use 0.0.0.0, or overrides"
            );
            change.warn(Guard::NodeAddress, flag, problem);
        }
    }

    let flags: &[&str] = match after.component {
        Component::Etcd => &["listen-metrics-urls"],
        _ => &["secure-port", "bind-address"],
    };
    if change.introduces(|manifest| !probes_connect(manifest)) {
        let flag = flags.iter().find(|flag| change.alters(flag)).unwrap_or(&"probes");
        change.warn(
            Guard::Unreachable,
            flag,
            "would leave nothing listening where the kubelet probes. Keep that address and port, or patch the probes too",
        );
    } else if change.introduces(hides_endpoint) {
        let problem = "leaves out the advertised address, where kubeconfigs and the load balancer connect. Use 0.0.0.0";
        change.warn(Guard::Unreachable, "bind-address", problem);
    }
    let clients = listeners(after, "listen-client-urls");
    if let Some((address, port)) =
        listeners(before, "listen-client-urls").into_iter().find(|old| !serves(&clients, *old))
    {
        let problem =
            format!("drops {address} port {port}, where API servers and kubeadm connect. Keep it, or use 0.0.0.0");
        change.warn(Guard::Unreachable, "listen-client-urls", problem);
    }
    if change.introduces(|manifest| manifest.is_off("leader-elect")) {
        change.warn(
            Guard::LeaderElection,
            "leader-elect",
            "would let the copies on all control-plane nodes act at once. Tune the leader-elect-* durations instead",
        );
    }
    for (flag, default) in
        [("leader-elect-resource-name", after.component.name()), ("leader-elect-resource-namespace", "kube-system")]
    {
        let lease = |manifest: &Manifest| manifest.value(flag).unwrap_or_else(|| default.into());
        if lease(before) != lease(after) {
            let problem = "moves the lease, so changed and unchanged nodes would each elect a leader. Keep the lease";
            change.warn(Guard::LeaderElection, flag, problem);
        }
    }
}

fn hides_endpoint(manifest: &Manifest) -> bool {
    let bound = listeners(manifest, "bind-address").pop();
    let advertised = listeners(manifest, "advertise-address").pop();
    bound.zip(advertised).is_some_and(|(bound, advertised)| !serves(&[bound], advertised))
}

/// The addresses and ports in a flag that holds an address or a list of URLs. An address alone has port 0.
fn listeners(manifest: &Manifest, flag: &str) -> Vec<(IpAddr, u16)> {
    let parse = |element: &String| match element.split_once("://") {
        Some((_, socket)) => {
            let socket = socket.trim_end_matches('/').replace("localhost", "127.0.0.1");
            socket.parse::<std::net::SocketAddr>().ok().map(|socket| (socket.ip(), socket.port()))
        }
        None => element.parse().ok().map(|address| (address, 0)),
    };
    manifest.elements(flag).iter().filter_map(parse).collect()
}

fn serves(listeners: &[(IpAddr, u16)], (address, port): (IpAddr, u16)) -> bool {
    listeners.iter().any(|(bound, on)| *on == port && (bound.is_unspecified() || *bound == address))
}

fn probes_connect(manifest: &Manifest) -> bool {
    let bound = if manifest.component == Component::Etcd {
        [listeners(manifest, "listen-metrics-urls"), listeners(manifest, "listen-client-urls")].concat()
    } else {
        let default_port = match manifest.component {
            Component::ControllerManager => 10257,
            Component::Scheduler => 10259,
            _ => 6443,
        };
        let address = manifest.value("bind-address").map_or(Ok(IpAddr::from([0; 4])), |address| address.parse());
        let port = manifest.value("secure-port").map_or(Ok(default_port), |port| port.parse());
        // A value that is no address or port is for the rehearsal to report, in the component's own words.
        let (Ok(address), Ok(port)) = (address, port) else { return true };
        vec![(address, port)]
    };
    manifest.probes().iter().all(|probe| match probe {
        Probe::Http { host, port, .. } | Probe::Tcp { host, port } => match host.parse() {
            Ok(address) => serves(&bound, (address, *port)),
            // Without a host, the kubelet probes the node's address.
            Err(_) => bound.iter().any(|(address, on)| on == port && !(host.is_empty() && address.is_loopback())),
        },
        Probe::Exec(_) => true,
    })
}
