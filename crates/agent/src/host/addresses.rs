//! The node's own IP addresses.

use anyhow::Result;
use kubeturn_core::{items, text};
use serde_json::Value;

use crate::host;

pub async fn own() -> Result<Vec<String>> {
    Ok(own_addresses(&serde_json::from_str(&host::output(host::command("ip").args(["-json", "address"])).await?)?))
}

/// From `ip -json address`. In IPVS mode kube-proxy adds an interface with the address of every Service.
fn own_addresses(interfaces: &Value) -> Vec<String> {
    let own = items(interfaces).iter().filter(|interface| interface["ifname"] != "kube-ipvs0");
    let addresses = own.flat_map(|interface| items(&interface["addr_info"]));
    addresses.filter(|address| address["scope"] == "global").map(|address| text(&address["local"]).into()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_addresses_of_services_are_not_the_nodes() {
        let interface = |name, local, scope| json!({"ifname": name, "addr_info": [{"local": local, "scope": scope}]});
        let all = json!([
            interface("lo", "127.0.0.1", "host"),
            interface("eth0", "192.0.2.1", "global"),
            interface("kube-ipvs0", "10.96.0.1", "global"),
        ]);
        assert_eq!(super::own_addresses(&all), ["192.0.2.1"]);
    }
}
