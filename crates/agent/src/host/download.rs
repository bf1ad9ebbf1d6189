//! Fetches a file from a server outside the cluster.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use http_body_util::BodyExt;

use super::http::Http;

const MOST_REDIRECTS: usize = 5;
const CHUNK_TIMEOUT: Duration = Duration::from_mins(1);

/// Fails once there are more than `limit` bytes.
pub async fn download(url: &str, limit: usize, to: &mut impl Write) -> Result<()> {
    follow(url, limit, to).await.with_context(|| format!("cannot download {url}"))
}

async fn follow(url: &str, limit: usize, to: &mut impl Write) -> Result<()> {
    let mut url: Uri = url.parse()?;
    for _ in 0..=MOST_REDIRECTS {
        let (scheme, authority) = url.scheme_str().zip(url.authority()).context("it has no host")?;
        let origin = format!("{scheme}://{authority}");
        let response = Http::outside(&origin)?.open(url.path_and_query().map_or("/", |path| path.as_str())).await?;
        if let Some(location) = response.headers().get("location").filter(|_| response.status().is_redirection()) {
            let location = location.to_str()?;
            let next = if location.starts_with('/') { format!("{origin}{location}") } else { location.into() };
            ensure!(scheme != "https" || next.starts_with("https://"), "it leads to an address without TLS");
            url = next.parse()?;
            continue;
        }
        ensure!(response.status().is_success(), "the server answers {}", response.status());
        let (mut body, mut size) = (response.into_body(), 0);
        while let Some(frame) = tokio::time::timeout(CHUNK_TIMEOUT, body.frame()).await.context("it has stalled")? {
            let bytes = frame?.into_data().unwrap_or_default();
            size += bytes.len();
            ensure!(size <= limit, "it has more than {limit} bytes");
            to.write_all(&bytes)?;
        }
        return Ok(());
    }
    bail!("it is redirected more than {MOST_REDIRECTS} times")
}
