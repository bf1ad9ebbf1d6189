//! Makes Secrets, keeps using them through each API server, and looks at them in etcd.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use kubeturn_e2e::{Cluster, Node, until};
use serde_json::{Value, json};

const PATH: &str = "/api/v1/namespaces/default/secrets";
/// In every Secret.
pub const CONTENT: &str = "Y29ycmVjdC1ob3JzZQ==";

/// Every tenth is immutable.
pub fn create(cluster: &Cluster, count: usize) {
    let api = cluster.proxy();
    until("the default namespace", || api.json("/api/v1/namespaces/default").is_some());
    let names = (0..count).map(|n| (format!("s-{n}"), n % 10 == 0)).chain([("busy".into(), false)]);
    for (name, immutable) in names {
        let secret = json!({"metadata": {"name": name}, "immutable": immutable, "data": {"a": CONTENT}});
        api.send("POST", PATH, &secret).expect("cannot make a Secret");
    }
}

/// How many values in etcd start with each prefix. Those in the clear count under `k8s`.
pub fn prefixes(node: &Node) -> BTreeMap<String, usize> {
    let stored: Value =
        serde_json::from_str(&node.etcdctl("get /registry/secrets/ --prefix -w json")).expect("no JSON");
    let values = stored["kvs"].as_array().expect("no Secrets").iter();
    let starts: Vec<_> = values.map(|entry| &entry["value"].as_str().expect("no value")[..64]).collect();
    node.write("/root/starts", &starts.join("\n"));
    let decode = r"base64 -d /root/starts | tr -c 'a-z0-9:-' . | fold -w 48";
    let mut counts = BTreeMap::new();
    for start in node.sh(decode).lines() {
        let prefix = if start.starts_with("k8s:") {
            start.split_inclusive(':').take(5).collect()
        } else {
            start[..3].to_owned()
        };
        *counts.entry(prefix).or_default() += 1;
    }
    counts
}

#[derive(Debug, Default)]
pub struct Tally {
    pub served: usize,
    /// By a server that was restarting.
    pub unanswered: usize,
    pub errors: Vec<String>,
}

/// The proxy fails in plain text, and a server in JSON. One that starts knows no permissions yet, and one that stops
/// gives up its requests.
fn is_unavailable(status: u16, body: &str) -> bool {
    let is_from_the_proxy = status >= 500 && serde_json::from_str::<Value>(body).is_err();
    let is_given_up = ["timed out", "context canceled", "context deadline"].iter().any(|words| body.contains(words));
    is_from_the_proxy || is_given_up || [403, 429, 503, 504].contains(&status)
}

/// Shows that the client would notice, by storing `s-0` under a key that no server has.
pub fn assert_a_lost_key_is_an_error(cluster: &Cluster) {
    let node = cluster.node("cp1");
    node.etcdctl("put /registry/secrets/default/s-0 k8s:enc:secretbox:v1:lost:0");
    let (status, body) = node.proxy().request("GET", &format!("{PATH}/s-0"), "").expect("no answer");
    node.etcdctl("del /registry/secrets/default/s-0");
    assert!(status != 200 && !is_unavailable(status, &body), "{status} {body}");
}

pub struct Client(Arc<AtomicBool>, Option<JoinHandle<Tally>>);

impl Client {
    /// Each server in turn reads what the one before wrote, reads one of the first `count`, and writes.
    pub fn start(cluster: &Cluster, count: usize) -> Self {
        let servers: Vec<_> = cluster.planes().iter().map(Node::proxy).collect();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            let mut tally = Tally::default();
            for (turn, server) in servers.iter().cycle().enumerate().take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let patch = json!({"stringData": {"turn": turn.to_string()}}).to_string();
                let old = format!("s-{}", turn * 7 % count);
                for (method, name, body) in [("GET", "busy", ""), ("GET", &old, ""), ("PATCH", "busy", &patch)] {
                    match server.request(method, &format!("{PATH}/{name}"), body) {
                        Some((200, body)) if body.contains(CONTENT) => tally.served += 1,
                        Some((status, body)) if !is_unavailable(status, &body) => {
                            tally.errors.push(format!("{method} {name}: {status} {body}"));
                        }
                        _ => tally.unanswered += 1,
                    }
                }
                std::thread::sleep(Duration::from_millis(200));
            }
            tally
        });
        Self(stop, Some(thread))
    }

    pub fn finish(mut self) -> Tally {
        self.0.store(true, Ordering::Relaxed);
        self.1.take().and_then(|thread| thread.join().ok()).expect("the client failed")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
