//! How the command line reaches a cluster: through a proxy, or past it.
#![allow(clippy::unwrap_used)]

use std::io::Read;
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use serde_json::json;

/// Hangs up on each client, and passes on the start of what it sent. Returns its port too.
fn listen() -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (sender, lines)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut start = [0; 100];
            let length = stream.read(&mut start).unwrap();
            sender.send(String::from_utf8_lossy(&start[..length]).into_owned()).unwrap();
        }
    });
    (port, lines)
}

/// Runs `status`, and says who it called: `proxy` or `server`. `PROXY` in a value stands for the proxy's `host:port`.
fn route(host: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> &'static str {
    let ((proxy_port, at_proxy), (server_port, at_server)) = (listen(), listen());
    let address = format!("127.0.0.1:{proxy_port}");
    let proxy_url = proxy_url.map(|url| url.replace("PROXY", &address));
    let server = format!("https://{host}:{server_port}");
    let cluster = json!({"server": server, "insecure-skip-tls-verify": true, "proxy-url": proxy_url});
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubeturn"));
    command.env_clear().envs(variables.iter().map(|(name, value)| (name, value.replace("PROXY", &address))));
    let error = command.arg("status").arg("--kubeconfig").arg(file.path()).output().unwrap().stderr;
    let error = String::from_utf8(error).unwrap();
    assert!(error.contains("cannot read the ClusterConfig"), "{variables:?}: {error}");
    match (at_proxy.try_recv(), at_server.try_recv()) {
        (Ok(request), Err(_)) if request.starts_with(&format!("CONNECT {host}:{server_port} ")) => "proxy",
        (Err(_), Ok(_)) => "server",
        other => panic!("{variables:?}: {other:?}"),
    }
}

#[test]
fn a_proxy_is_used_as_kubectl_would_use_it() {
    // This leads to the test's own server, although it is not the loopback's address.
    const REMOTE: &str = "0.0.0.0";
    let except = |list| [("HTTPS_PROXY", "http://PROXY"), ("NO_PROXY", list)];
    assert_eq!(route(REMOTE, None, &except("")), "proxy");
    assert_eq!(route(REMOTE, None, &except(",other.example, 10.0.0.0/8,a b,")), "proxy");
    assert_eq!(route(REMOTE, None, &[("https_proxy", "PROXY")]), "proxy");
    assert_eq!(route(REMOTE, None, &except("*")), "server");
    assert_eq!(route(REMOTE, None, &except(",0.0.0.0/8")), "server");
    assert_eq!(route("127.0.0.1", None, &except("")), "server");
    assert_eq!(route("127.0.0.1", Some("http://PROXY"), &[]), "proxy");
    assert_eq!(route(REMOTE, Some("http://PROXY"), &[("NO_PROXY", "*")]), "proxy");
}
