//! Addresses of servers outside the cluster, as a spec gives them.

/// Gives it one spelling. The error follows the name of the field.
pub(crate) fn tidy(url: &str) -> Result<String, String> {
    let url = url.trim().trim_end_matches('/');
    if url.contains('@') {
        return Err("cannot hold a user or password, since every node and reader would see it".into());
    }
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~%:/[]+=".contains(c);
    if !rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/') && rest.chars().all(is_plain)) {
        return Err(format!("is {url:?}; it takes an https:// or http:// address with no query"));
    }
    Ok(url.into())
}

/// The scheme and the host, then the path, which may be empty.
pub fn split(url: &str) -> (&str, &str) {
    url.match_indices('/').nth(2).map_or((url, ""), |(start, _)| url.split_at(start))
}
