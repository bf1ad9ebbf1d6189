use kubeturn_api::{ClusterConfigSpec, Component};
use kubeturn_core::certificates::copies;
use kubeturn_core::revision::Revision;
use kubeturn_core::serving_requests::{Content, Member, Owners, Request};
use rcgen::{CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, SanType, date_time_ymd};
use serde_json::{Value, json};

fn freeze(mut spec: Value) -> Result<Revision, String> {
    spec["certificates"] = json!({"kubeletServing": true});
    Revision::freeze(&serde_json::from_value::<ClusterConfigSpec>(spec).unwrap())
}

#[test]
fn the_field_stands_for_two_settings_and_its_half_step_for_one() {
    let goal = freeze(json!({})).unwrap();
    let flag = &goal.settings.control_plane[&Component::ApiServer].extra_args[0];
    assert_eq!((&*flag.name, &*flag.value), ("kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"));
    for goal in [goal, Revision::default()] {
        let half = goal.half_step();
        assert!(half.settings.kubelet.config["serverTLSBootstrap"] == true && half.settings.control_plane.is_empty());
        assert_eq!((half.goal(), half.is_half_step(), goal.is_half_step()), (&*goal.id, true, false));
    }
}

#[test]
fn a_setting_that_works_against_the_field_is_named() {
    let off = json!({"config": {"serverTLSBootstrap": false}});
    for (spec, field) in [
        (json!({"kubelet": off}), "kubelet.config.serverTLSBootstrap"),
        (
            json!({"overrides": [{"name": "a", "nodeSelector": {}, "kubelet": off}]}),
            "kubelet.config.serverTLSBootstrap",
        ),
        (
            json!({"apiServer": {"removeArgs": ["kubelet-certificate-authority"]}}),
            "apiServer.kubelet-certificate-authority",
        ),
        (
            json!({"apiServer": {"extraArgs": [{"name": "--kubelet-certificate-authority", "value": "/a"}]}}),
            "apiServer.",
        ),
    ] {
        assert!(freeze(spec).unwrap_err().starts_with(field));
    }
    freeze(json!({"kubelet": {"config": {"serverTLSBootstrap": true}}})).unwrap();
}

fn request(node: &str, names: &str, edit: impl FnOnce(&mut CertificateParams)) -> Request {
    let user = format!("system:node:{node}");
    let mut params = CertificateParams::new(names.split_whitespace().map(String::from).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, &user);
    edit(&mut params);
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    Request {
        name: "csr".into(),
        resource_version: String::new(),
        created: jiff::Timestamp::UNIX_EPOCH,
        user,
        groups: vec!["system:nodes".into()],
        usages: vec!["digital signature".into(), "server auth".into()],
        content: Content::parse(pem.as_bytes()),
    }
}

/// The request's node has first written `claimed` among its own addresses.
fn judge(request: &Request, claimed: &str) -> Result<(), String> {
    let config =
        json!({"controlPlaneEndpoint": "10.0.0.1:6443", "networking": {"serviceSubnet": "10.96.0.0/16,fd00::/108"}});
    let nodes = [
        ("cp1", "10.0.0.11"),
        ("cp2", "10.0.0.12"),
        ("w1", "10.0.0.101 2001:db8::1"),
        ("w2.k8s.example", "10.0.0.102"),
    ]
    .map(|(name, own)| {
        let claimed = if request.node() == Some(name) { claimed } else { "" };
        (name, own.split(' ').chain(claimed.split_whitespace()).map(String::from).collect::<Vec<_>>())
    });
    let members = nodes.iter().map(|(name, addresses)| Member {
        name,
        addresses,
        is_control_plane: name.starts_with("cp"),
        server: (*name == "cp1").then(|| [10, 0, 0, 11].into()),
    });
    let api_names =
        ["cp1", "10.0.0.11", "api.example", "*.k8s.example", "192.0.2.7", "cp1.example", "ec2-192-0-2-7.example"]
            .map(String::from)
            .into();
    Owners::new(members, api_names, &config).judge(request)
}

#[test]
fn a_kubelet_gets_its_own_names_and_no_others_whatever_it_writes_into_its_node() {
    let sound = [
        ("w1", "W1 10.0.0.101 2001:db8::1 10.96.7.7"),
        ("cp1", "cp1 10.0.0.11 192.0.2.7 cp1.example ec2-192-0-2-7.example"),
        ("w2.k8s.example", "w2.k8s.example"),
    ];
    for (node, names) in sound {
        assert_eq!(judge(&request(node, names, |_| {}), names), Ok(()), "{names}");
    }
    let reserved = "kubernetes kubernetes.default.svc hook.shop.svc.cluster.local localhost 127.0.0.1 10.96.0.1 fd00::1 \
                    10.0.0.1 ::ffff:10.0.0.1 API.example api.example. a.k8s.example *.example 10.0.0.102 w2.k8s.example";
    for name in reserved.split_whitespace() {
        for node in ["w1", "cp1"] {
            assert!(judge(&request(node, name, |_| {}), name).unwrap_err().contains("which"), "{node} got {name}");
        }
    }
    for name in ["cp1", "10.0.0.11", "192.0.2.7", "cp1.example"] {
        judge(&request("w1", name, |_| {}), name).unwrap_err();
    }
    assert!(judge(&request("w1", "10.0.0.200", |_| {}), "").unwrap_err().contains("not one of its Node's addresses"));
}

#[test]
fn only_a_plain_request_from_the_node_itself_is_approved() {
    let sound = || request("w1", "w1", |_| {});
    let cases = [
        (Request { user: "system:node:cp1".into(), ..sound() }, "in the name of"),
        (Request { user: "system:serviceaccount:a:b".into(), ..sound() }, "no kubelet"),
        (Request { groups: Vec::new(), ..sound() }, "no kubelet"),
        (Request { usages: vec!["server auth".into(), "client auth".into()], ..sound() }, "usages"),
        (Request { content: Content::parse(b"text"), ..sound() }, "cannot be read"),
        (request("w9", "w9", |_| {}), "no Node w9"),
        (request("w1", "", |_| {}), "one list of names"),
        (request("w1", "w1", |it| it.distinguished_name.push(DnType::OrganizationName, "system:masters")), "subject"),
        (request("w1", "w1", |it| it.subject_alt_names.push(SanType::URI("a://b".try_into().unwrap()))), "other than"),
    ];
    for (request, words) in cases {
        let why = judge(&request, "").unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}

#[test]
fn only_shorter_lived_copies_of_the_same_ca_are_replaced() {
    let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let [old, new, other] = [(&key, 2030), (&key, 2040), (&other_key, 2030)].map(|(key, year)| {
        let mut params = CertificateParams::default();
        (params.is_ca, params.not_after) = (IsCa::ExplicitNoCa, date_time_ymd(year, 1, 1));
        params.self_signed(key).unwrap().der().to_vec()
    });
    let bundle = |own: &[u8]| format!("# ours\n{}{}", copies::pem(&other), copies::pem(own));
    assert_eq!(copies::replace_in_pem(&bundle(&old), &new), bundle(&new));
    assert_eq!(copies::replace_in_pem(&bundle(&new), &old), bundle(&new));
    assert_eq!(copies::blocks(&bundle(&old).replace('\n', "\r\n")).len(), 2);

    let kubeconfig = |own: &[u8]| {
        let data = json!(k8s_openapi::ByteString(bundle(own).into_bytes()));
        format!("# mine\nclusters:\n- cluster: {{certificate-authority-data: {data}}}\n")
    };
    assert_eq!(copies::replace_in_kubeconfig(&kubeconfig(&old), &new), kubeconfig(&new));
    assert!(copies::key_id(&old) == copies::key_id(&new) && copies::key_id(&old) != copies::key_id(&other));
}
