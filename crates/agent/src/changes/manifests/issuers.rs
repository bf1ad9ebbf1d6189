//! An API server starts without its token issuers, and a rehearsal has no network. So the host tries to reach them.

use std::path::Path;

use futures::future::join_all;
use kubeturn_api::Component;
use kubeturn_core::file_checks;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::redact::Redactor;

use crate::Content;
use crate::changes::Plan;
use crate::host::http::accepts_connections;
use crate::transaction::FileChange;

/// A warning for each new issuer at whose address nothing answers.
pub async fn silent_ones(plan: &Plan, redactor: &Redactor) -> Vec<String> {
    let Some(pod) = plan.pods.iter().find(|pod| pod.after.component == Component::ApiServer) else { return Vec::new() };
    if !dials_like_the_host(&pod.after) {
        return Vec::new();
    }
    let known = issuers(&pod.before, &plan.files, |file| &file.old);
    let mut new = issuers(&pod.after, &plan.files, |file| &file.new);
    new.retain(|url| !known.contains(url));
    let warn = async |url: &String| {
        let address = address(url)?;
        if accepts_connections(&address).await {
            return None;
        }
        let address = redactor.redact(&address);
        Some(format!("the token issuer at {address} does not answer, so the API server would refuse its tokens"))
    };
    join_all(new.iter().map(warn)).await.into_iter().flatten().collect()
}

/// Whether the host knows that the server can reach each issuer that it will have, and each that an undo would bring back.
pub async fn all_answer(server: &Manifest, files: &[FileChange]) -> bool {
    let urls = [issuers(server, files, |file| &file.old), issuers(server, files, |file| &file.new)].concat();
    let answers = async |url: &String| match address(url) {
        Some(address) => dials_like_the_host(server) && accepts_connections(&address).await,
        None => false,
    };
    !join_all(urls.iter().map(answers)).await.contains(&false)
}

fn address(url: &str) -> Option<String> {
    let uri: http::Uri = url.parse().ok()?;
    Some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(443)))
}

fn dials_like_the_host(server: &Manifest) -> bool {
    let has_proxy = server.environment().keys().any(|name| name.eq_ignore_ascii_case("https_proxy"));
    !has_proxy && server.pod["spec"]["hostAliases"].is_null()
}

/// `version` picks the old or the new content of a file that changes.
fn issuers(server: &Manifest, files: &[FileChange], version: fn(&FileChange) -> &Option<Content>) -> Vec<String> {
    let mut urls = server.values("oidc-issuer-url");
    if let Some(path) = server.value("authentication-config").and_then(|path| server.host_path(Path::new(&path))) {
        let content = match files.iter().find(|file| file.path == path) {
            Some(file) => version(file).clone().map(|content| content.0),
            None => std::fs::read(path).ok(),
        };
        urls.extend(file_checks::jwt_issuers(&String::from_utf8_lossy(&content.unwrap_or_default())));
    }
    urls
}
