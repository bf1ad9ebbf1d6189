use kubeturn_core::diagnosis::{last_error, last_error_in_container_log, nearest_flag, unknown_flag};

const HELP: &str = "Usage:
  kube-apiserver [flags]
      --audit-log-path string    If set, error: requests are logged to this file.
      --event-ttl duration       Amount of time to retain events.
      --profiling[=true]         Enable profiling.
  -h, --help                     help for kube-apiserver
";

#[test]
fn the_cause_is_found_among_the_noise() {
    let info = "I0102 10:00:00.000001       1 options.go:263] external host was not specified";
    let noise = "E0102 10:00:00.000003       1 reflector.go:205] \"Failed to watch\" err=\"context canceled\"";
    let failed = "E0102 10:00:00.000002       1 run.go:72] \"command failed\" err=";
    let etcd = r#"{"level":"fatal","msg":"discovery failed","error":"address already in use","stacktrace":"main"}"#;
    let json = r#"{"ts":1.5,"msg":"command failed","err":"no such file"}"#;
    let json_noise = r#"{"level":"warn","msg":"stopped","error":"context canceled"}"#;
    for (output, cause) in [
        (format!("Error: unknown flag: --event-tll\n{HELP}"), "Error: unknown flag: --event-tll"),
        (format!("flag provided but not defined: -nmae\n{HELP}"), "flag provided but not defined: -nmae"),
        (format!("{info}\n{failed}\"plugin \\\"X\\\" is unknown\"\n{noise}"), "plugin \"X\" is unknown"),
        (
            format!("{failed}<\n\tloading the policy:\n\tline 3: bad level\n >\n{noise}"),
            "loading the policy: line 3: bad level",
        ),
        (format!("F0102 10:00:00.000002       1 hooks.go:204] hook failed\n{noise}"), "hook failed"),
        (format!("{info}\npanic: nil map\n\ngoroutine 1 [running]:\nmain.main()"), "panic: nil map"),
        (format!("{etcd}\n{json_noise}"), "discovery failed: address already in use"),
        (format!("{json}\n{json_noise}"), "command failed: no such file"),
        (format!("{}\n{info}", r#"{"level":"error","msg":"no space"}"#), "no space"),
        (info.into(), "external host was not specified"),
    ] {
        assert_eq!(last_error(&output).as_deref(), Some(cause));
        let log: Vec<_> = output.lines().map(|line| format!("2026-01-02T10:00:00Z stderr F {line}")).collect();
        assert_eq!(last_error_in_container_log(&log.join("\n")).as_deref(), Some(cause));
        let entry =
            |line| serde_json::json!({"log": format!("{line}\n"), "stream": "stderr", "time": "2026-01-02T10:00:00Z"});
        let dockers: Vec<_> = output.lines().map(|line| entry(line).to_string()).collect();
        assert_eq!(last_error_in_container_log(&dockers.join("\n")).as_deref(), Some(cause));
    }
    assert_eq!(last_error("\n \n"), None);
    assert_eq!(last_error(&"é".repeat(5000)).unwrap().chars().count(), 700);
}

#[test]
fn a_misspelt_flag_gets_the_nearest_name() {
    assert_eq!(unknown_flag("Error: unknown flag: --event-tll"), Some("event-tll"));
    assert_eq!(unknown_flag("flag provided but not defined: -nmae"), Some("nmae"));
    assert_eq!(unknown_flag("invalid argument"), None);
    for (wrong, meant) in
        [("event-tll", Some("event-ttl")), ("profilng", Some("profiling")), ("hlep", Some("help")), ("banana", None)]
    {
        assert_eq!(nearest_flag(wrong, HELP), meant);
    }
}
