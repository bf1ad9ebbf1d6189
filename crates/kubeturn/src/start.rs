//! Settings of the whole process. They need unsafe code, which no other file has.
#![expect(unsafe_code, reason = "neither the C library's lookups nor the environment have a safe way to be set")]

use std::env;
use std::net::IpAddr;

pub fn before_any_thread() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_only_built_in_lookups();
    for (names, tidy) in
        [(["HTTPS_PROXY", "https_proxy"], with_scheme as fn(&str) -> String), (["NO_PROXY", "no_proxy"], as_go_reads)]
    {
        for name in names {
            if let Ok(value) = env::var(name) {
                // SAFETY: there is no other thread that could be reading the environment.
                unsafe { env::set_var(name, tidy(&value)) };
            }
        }
    }
}

/// A static glibc still loads the modules that the host's `nsswitch.conf` names, and crashes in those of another version.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_only_built_in_lookups() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // Users are looked up for the home folder, when `HOME` is not set.
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in a zero and live for ever, and no lookup is under way.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

fn with_scheme(proxy: &str) -> String {
    if proxy.is_empty() || proxy.contains("://") { proxy.into() } else { format!("http://{proxy}") }
}

/// People write `NO_PROXY` for kubectl, which skips an entry that it cannot read and takes a domain to cover the names
/// under it. The Kubernetes client here does neither.
fn as_go_reads(list: &str) -> String {
    let mut entries = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let is_address = entry.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok());
        let is_name = entry.parse::<http::uri::Authority>().is_ok();
        if entry == "*" {
            return entry.into();
        }
        if is_address || is_name {
            entries.push(entry.to_owned());
        }
        if !is_address && is_name && entry.starts_with(char::is_alphanumeric) {
            entries.push(format!(".{entry}"));
        }
    }
    entries.join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_domain_covers_the_names_under_it() {
        assert_eq!(
            super::as_go_reads(",corp.example, .svc,::1,a b,10.0.0.0/8"),
            "corp.example,.corp.example,.svc,::1,10.0.0.0/8"
        );
    }
}
