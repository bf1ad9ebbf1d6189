use kubeturn_core::reload::{Reloads, is_reloadable};

#[test]
fn only_a_change_to_anonymous_access_needs_a_restart() {
    let open = "{anonymous: {enabled: true}, jwt: []}";
    assert!(is_reloadable(open, "anonymous:\n  enabled: true\njwt: [{issuer: {url: 'https://a'}}]"));
    assert!(!is_reloadable(open, "{jwt: []}") && !is_reloadable("{", open));
}

#[test]
fn the_last_reloads_are_read_from_the_servers_metrics() {
    let line = |file, status, time| {
        format!(
            "apiserver_{file}_config_controller_automatic_reload_last_timestamp_seconds\
             {{apiserver_id_hash=\"sha256:ab\",status=\"{status}\"}} {time}\n"
        )
    };
    let metrics = line("authorization", "success", "3") + &line("authentication", "success", "1.7987654321e+09");
    assert_eq!(Reloads::read(&metrics), Reloads { success: 1_798_765_432.1, failure: 0.0 });
    assert!(Reloads::read("").is_in_step() && Reloads::read(&metrics).is_in_step());
    assert!(!Reloads::read(&(metrics + &line("authentication", "failure", "1.8e+09"))).is_in_step());
}
