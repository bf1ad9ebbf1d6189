//! Bad changes, by the stage that stops them. `docs/safety.md` gives the counts.

pub mod early;
pub mod later_node;
pub mod live;
pub mod useless;

use kubeturn_e2e::{arg, with};
use serde_json::{Value, json};

/// A spec, and what the message about it must say.
pub type Case = (Value, &'static [&'static str]);

fn section(name: &str, content: Value) -> Value {
    name.rsplit('.').fold(content, |inner, key| json!({key: inner}))
}

fn patch(name: &str, patch: &Value) -> Value {
    section(name, json!({"patches": [{"patch": patch}]}))
}

fn container(name: &str, component: &str, mut fields: Value) -> Value {
    fields["name"] = component.into();
    patch(name, &json!({"spec": {"containers": [fields]}}))
}

pub fn waive(guard: &str, field: &str) -> Value {
    json!({"acceptRisks": [{"guard": guard, "field": field}]})
}

/// Moves a component to another port, its probes too.
pub fn on_port(section: &str, component: &str, port: u16) -> Value {
    let probe = json!({"httpGet": {"port": port}});
    let mut probes = json!({"livenessProbe": probe, "startupProbe": probe});
    if section == "scheduler" {
        // In full, since kubeadm 1.31 writes none.
        let get = json!({"host": "127.0.0.1", "path": "/readyz", "port": port, "scheme": "HTTPS"});
        probes["readinessProbe"] = json!({"httpGet": get});
    }
    let spec = with(arg(section, "secure-port", &port.to_string()), container(section, component, probes));
    with(spec, waive("NeedsPatch", &format!("{section}.secure-port")))
}

#[test]
fn the_manual_gives_the_count_at_each_stage() {
    let page = include_str!("../../../../docs/safety.md");
    let counts = [
        ("`kubectl apply`", early::schema().len()),
        ("Guards", early::guards().len()),
        ("Rehearsal", early::rehearsal().len() + useless::rehearsal().len()),
        (
            "The first node",
            [
                live::api_server(),
                live::out_of_memory(),
                live::others(),
                live::etcd(),
                live::encryption(),
                useless::first_node(),
            ]
            .concat()
            .len(),
        ),
        ("A later node", later_node::cases().len()),
    ];
    for (stage, count) in counts {
        assert!(page.contains(&format!("| {stage} | {count} |")), "{stage} stops {count}");
    }
}
