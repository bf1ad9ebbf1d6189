//! The rules and the bookkeeping of the bypass, which lends a node's own components another node's API server.
//!
//! The kubelet, the scheduler and the controller manager know only the API server beside them. Each time that it refuses
//! them, they wait twice as long before they watch again, up to a minute. So a restart of 7 s could stop all scheduling
//! for much longer, or cost a leader its lease.

use std::net::SocketAddr;

use crate::stand_in::SIDE_DOOR;

pub const TABLE: &str = "inet kubeturn-bypass";
pub const CLOSING_TABLE: &str = "inet kubeturn-closing";

/// For `nft -f`. Sends new connections that root makes on this host to `listener`. No other host is affected.
pub fn rules(endpoint: SocketAddr, listener: SocketAddr) -> String {
    let (address, port) = (endpoint.ip(), endpoint.port());
    let family = if endpoint.is_ipv4() { "ip" } else { "ip6" };
    format!(
        "table {TABLE} {{
  chain output {{
    type nat hook output priority -110
    {family} daddr {address} tcp dport {SIDE_DOOR} dnat {family} to {endpoint}
    {family} daddr {address} tcp dport {port} meta skuid 0 dnat {family} to {listener}
  }}
}}
"
    )
}

/// For `nft -f`. Refuses new connections to the API server from just before it stops, since it would drop one that it
/// has just accepted. A load balancer takes a refused one elsewhere. The refusal ends by itself, whatever becomes of
/// the agent, and spares this host and its pods.
pub fn closing_rules(port: u16) -> String {
    format!(
        "table {CLOSING_TABLE} {{
  set ports {{
    type inet_service
    flags timeout
    elements = {{ {port} timeout 3s }}
  }}
  chain input {{
    type filter hook input priority -10
    ct status dnat return
    iif lo return
    tcp dport @ports ct state new reject with tcp reset
  }}
}}
"
    )
}

/// The inode of the socket that has called `to_port` from `from_port`. `table` is the text of `/proc/net/tcp`.
pub fn socket_inode(table: &str, from_port: u16, to_port: u16) -> Option<&str> {
    let (from, to) = (format!(":{from_port:04X}"), format!(":{to_port:04X}"));
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that has been closed keeps its line for a while, with no inode.
        [_, local, remote, _, _, _, _, _, _, inode, ..] if inode != "0" => {
            (local.ends_with(&from) && remote.ends_with(&to)).then_some(inode)
        }
        _ => None,
    })
}
