//! Registries: the spec, each one's files, and the key in containerd's configuration.

use std::path::{Path, PathBuf};

use kubeturn_api::Registry;
use kubeturn_core::overrides::Matched;
use kubeturn_core::registries::containerd::{self, Edit, Registries};
use kubeturn_core::registries::hosts;
use kubeturn_core::revision::Revision;
use serde_json::{Value, json};

use crate::spec;

fn ca() -> String {
    rcgen::generate_simple_self_signed(["ca".into()]).unwrap().cert.pem()
}

fn freeze(registries: &Value) -> Result<Vec<Registry>, String> {
    let wish = serde_json::from_value(json!({"containerRuntime": {"registries": registries}})).unwrap();
    Revision::freeze(&wish).map(|revision| revision.settings.container_runtime.registries)
}

#[test]
fn a_registry_as_people_paste_it_is_the_same_registry() {
    let ca = ca();
    let pasted = format!("\u{feff}subject=CN = ca\r\n  {}", ca.replace('\n', "\r\n  "));
    let clean = freeze(&json!([{"host": "docker.io", "mirrors": [{"url": "https://m.example", "ca": ca}]}]));
    let untidy = freeze(&json!([{"host": " Docker.IO", "mirrors": [{"url": "https://m.example/ ", "ca": pasted}]}]));
    assert_eq!(untidy.unwrap(), clean.unwrap());
    for host in ["_default", "localhost", "r:5000", "[::1]:5000", "[::1]", "192.0.2.1"] {
        assert_eq!(freeze(&json!([{"host": host, "ca": ca}])).unwrap()[0].host, host);
    }
}

#[test]
fn what_would_have_no_effect_or_leak_is_refused() {
    let ca = ca();
    let host = |host: &str| json!([{"host": host, "ca": ca}]);
    let mirror = |mirror: Value| json!([{"host": "docker.io", "mirrors": [mirror]}]);
    let cases = [
        (host("https://docker.io"), "no scheme"),
        (host("quay.io/team"), "no scheme, path"),
        (host(".."), "is not a name"),
        (host("r.example:99999"), "is not a name"),
        (host("*"), "_default"),
        (host("index.docker.io"), "docker.io's"),
        (host("registry"), "no dot or port"),
        (json!([{"host": "a.io"}]), "needs mirrors or a ca"),
        (json!([{"host": "a.io", "ca": ca}, {"host": "A.io", "ca": ca}]), "a.io twice"),
        (mirror(json!({"url": "mirror.example"})), "https://"),
        (mirror(json!({"url": "https://m\"]\n[x"})), "https://"),
        (mirror(json!({"url": "https://u:p@m"})), "user or password"),
        (mirror(json!({"url": "http://m", "ca": ca})), "no use with an http://"),
        (mirror(json!({"url": "https://m", "ca": "/etc/ssl/ca.crt"})), "mirrors[0].ca takes the text"),
        (mirror(json!({"url": "https://m", "ca": format!("{ca}{}", &ca[..200])})), "whole certificates"),
        (mirror(json!({"url": "https://m", "ca": format!("{ca}-----BEGIN EC PRIVATE KEY-----")})), "private key"),
    ];
    for (registries, cause) in cases {
        let why = freeze(&registries).unwrap_err();
        assert!(why.starts_with("containerRuntime.registries") && why.contains(cause), "{registries}: {why}");
    }
}

#[test]
fn an_override_replaces_or_drops_a_host() {
    let text = "
        containerRuntime: {registries: [{host: a.io, mirrors: [{url: 'http://1'}]}, {host: b.io, mirrors: [{url: 'http://1'}]}]}
        overrides: [{name: o, nodeSelector: {}, containerRuntime: {registries: [{host: a.io}, {host: b.io, mirrors: [{url: 'http://2'}]}]}}]";
    let own = Matched::only(0).resolve(&Revision::freeze(&spec(text)).unwrap().for_workers().settings);
    assert_eq!(json!(own.container_runtime.registries), json!([{"host": "b.io", "mirrors": [{"url": "http://2"}]}]));
}

#[test]
fn mirrors_keep_their_order_and_a_folder_in_dockers_layout_its_certificates() {
    let mirrors = json!([{"url": "https://z.example/v2/hub", "ca": ca()}, {"url": "http://a.example/cache"}]);
    let registry = &freeze(&json!([{"host": "r.example:5000", "mirrors": mirrors}])).unwrap()[0];
    let files = hosts::files(registry, &["ca.crt", "me.cert", "me.key"].map(String::from));
    assert_eq!(files.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["kubeturn-mirror-1.pem", "hosts.toml"]);
    let expected = r#"# Written by kubeturn, from the ClusterConfig.
ca = ["ca.crt"]
client = [["me.cert", "me.key"]]

[host."https://z.example/v2/hub"]
capabilities = ["pull", "resolve"]
ca = "kubeturn-mirror-1.pem"
override_path = true

[host."http://a.example/cache"]
capabilities = ["pull", "resolve"]
"#;
    assert_eq!(files[1].1, expected);
    let probes: Vec<_> = hosts::probes(registry).into_iter().map(|probe| probe.url).collect();
    assert_eq!(probes, ["https://z.example/v2/", "http://a.example/cache/v2/"]);
    assert_eq!(hosts::folder_names(&registry.host), ["r.example_5000_", "r.example:5000"]);
}

#[test]
fn the_key_is_set_only_where_containerd_would_find_no_mirror_without() {
    let choose = |version: &str, section: &str| {
        let plugin = if version.contains("2.") { "cri.v1.images" } else { "grpc.v1.cri" };
        let dump = format!("[plugins.'io.containerd.{plugin}'.registry]\n{section}");
        let choice = Registries::read(&dump, version)?.choose()?;
        Ok::<_, String>((choice.folder, choice.needs_edit, choice.affected))
    };
    let (usual, docker) = (PathBuf::from("/etc/containerd/certs.d"), PathBuf::from("/etc/docker/certs.d"));
    assert_eq!(choose("1.7.24", "config_path = ''"), Ok((usual.clone(), true, vec![usual.clone()])));
    assert_eq!(choose("v2.1.9", "config_path = ''"), Ok((usual, true, vec![docker])));
    assert_eq!(choose("v1.7.0", "config_path = '/a:/b'"), Ok(("/a".into(), false, vec![])));
    assert_eq!(choose("v2.1.9", "config_path = '/a:/b'"), Ok(("/a".into(), true, vec!["/b".into()])));
    assert_eq!(choose("v2.1.9", "config_path = '/a'\nconfigs.r.auth.password = 'p'"), Ok(("/a".into(), false, vec![])));
    assert!(choose("1.7.0", "mirrors.'a.io'.endpoint = []").unwrap_err().contains("registry.mirrors.\"a.io\""));
    assert!(choose("1.7.0", "configs.r.tls.ca_file = 'c'").unwrap_err().contains("registry.configs.\"r\".tls"));
}

fn edit(original: Option<&str>) -> Edit {
    Edit::new(Path::new("/c.toml"), original.map(String::from), Path::new("/d"), true).unwrap()
}

#[test]
fn the_key_goes_in_the_section_that_the_files_version_has() {
    let cases = [
        (None, "version = 2\n\n[plugins.\"io.containerd.grpc.v1.cri\".registry]\n"),
        (Some("version = 3 # new\n"), "version = 3 # new\n\n[plugins.\"io.containerd.cri.v1.images\".registry]\n"),
        (Some(""), "[plugins.cri.registry]\n"),
        (Some("[plugins.cri.registry]\n# why\nconfig_path = ''\n"), "[plugins.cri.registry]\n# why\n"),
    ];
    for (original, start) in cases {
        let edit = edit(original);
        assert_eq!(edit.written, format!("{start}config_path = \"/d\"\n"));
        assert_eq!(edit.take_back(Some(&edit.written)), Ok(original.map(String::from)));
    }
    let for_version_2 = Edit::new(Path::new("/c.toml"), Some(String::new()), Path::new("/d"), false).unwrap();
    assert!(for_version_2.written.starts_with("[plugins.\"io.containerd.cri.v1.images\".registry]"));
}

#[test]
fn taking_the_key_back_keeps_what_others_have_changed() {
    let edit = edit(Some("[plugins.cri.registry]\nconfig_path = \"\"\n"));
    let later = format!("root = '/r'\n{}", edit.written);
    assert_eq!(edit.take_back(Some(&later)), Ok(Some(later.replace("/d", ""))));
    let moved = later.replace("/d", "/e");
    assert_eq!(edit.take_back(Some(&moved)), Ok(Some(moved)));
    assert!(!edit.take_back(Some("password = 'secret")).unwrap_err().contains("secret"));
}

#[test]
fn a_copy_elsewhere_imports_the_same_files() {
    let copy = containerd::relocated("imports = ['conf.d/*.toml', '/x.toml']", Path::new("/etc/c")).unwrap();
    assert_eq!(copy.trim(), r#"imports = ["/etc/c/conf.d/*.toml", "/x.toml"]"#);
}

#[test]
fn a_cri_that_failed_is_told_from_other_plugins() {
    let line = |plugin| format!("level=warning msg=\"failed to load plugin io.containerd.{plugin}\" error=\"why\"\n");
    assert_eq!(containerd::cri_failure(&line("snapshotter.v1.zfs")), None);
    assert_eq!(containerd::cri_failure(&line("grpc.v1.cri")), Some("\"why\"".into()));
}
