//! A certificate inside a PEM file or a kubeconfig. Replacing it leaves the rest of the file as it is.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_core::{items, yaml};
use serde_json::Value;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub struct StoredCertificate {
    /// The file that really holds it, which for a kubeconfig may be another.
    pub path: PathBuf,
    pub text: String,
    pub der: Vec<u8>,
    /// The PEM that a kubeconfig embeds.
    embedded: Option<String>,
}

/// The first certificate of a PEM text, and where its base64 is. A chain or a key may follow.
pub fn first(pem: &str) -> Result<(Vec<u8>, Range<usize>)> {
    let start = pem.find(BEGIN).context("it has no certificate")? + BEGIN.len();
    let end = start + pem[start..].find(END).context("its certificate is cut short")?;
    Ok((BASE64_STANDARD.decode(pem[start..end].split_whitespace().collect::<String>())?, start..end))
}

impl StoredCertificate {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = fs::read_to_string(path)?;
            if path.extension().is_none_or(|extension| extension != "conf") {
                return Ok(Self { path: path.into(), der: first(&text)?.0, text, embedded: None });
            }
            let config = yaml::parse(&text)?;
            let user = current_user(&config);
            if let Some(data) = user["client-certificate-data"].as_str() {
                let pem = String::from_utf8(BASE64_STANDARD.decode(data)?)?;
                anyhow::ensure!(text.contains(data), "its certificate is not on one line");
                return Ok(Self { path: path.into(), der: first(&pem)?.0, text, embedded: Some(pem) });
            }
            let file = path
                .with_file_name("")
                .join(user["client-certificate"].as_str().context("it has no client certificate")?);
            let text = fs::read_to_string(&file)?;
            anyhow::Ok(Self { der: first(&text)?.0, path: file, text, embedded: None })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The file's text with another certificate in this one's place.
    pub fn with(&self, der: &[u8]) -> String {
        let mut pem = self.embedded.as_ref().unwrap_or(&self.text).clone();
        let base64 = BASE64_STANDARD.encode(der);
        let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        if let Ok((_, place)) = first(&pem) {
            pem.replace_range(place, &format!("\n{}\n", lines.join("\n")));
        }
        match &self.embedded {
            Some(old) => self.text.replace(&BASE64_STANDARD.encode(old), &BASE64_STANDARD.encode(pem)),
            None => pem,
        }
    }
}

fn current_user(config: &Value) -> &Value {
    let named = |list: &str, name: &Value| items(&config[list]).iter().find(|entry| entry["name"] == *name);
    let context = named("contexts", &config["current-context"]);
    context.and_then(|context| named("users", &context["context"]["user"])).map_or(&Value::Null, |user| &user["user"])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(body: &str) -> String {
        format!("{BEGIN}\n{}\n{END}\n", BASE64_STANDARD.encode(body))
    }

    fn kubeconfig(user: &str) -> String {
        format!(
            "# mine\ncurrent-context: c\ncontexts: [{{name: c, context: {{user: u}}}}]\nusers:\n- name: other\n- name: u\n  user:\n    {user}\n"
        )
    }

    #[test]
    fn only_the_first_certificate_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let embed = |body| kubeconfig(&format!("client-certificate-data: {}", BASE64_STANDARD.encode(pem(body))));
        let chain = |body| pem(body) + &pem("intermediate");
        let cases = [
            ("a.crt", chain("old"), "a.crt", chain("new")),
            ("b.conf", embed("old"), "b.conf", embed("new")),
            ("c.conf", kubeconfig("client-certificate: a.crt"), "a.crt", chain("new")),
        ];
        for (name, text, holder, expected) in cases {
            fs::write(folder.path().join(name), text).unwrap();
            let stored = StoredCertificate::read(&folder.path().join(name)).unwrap();
            assert_eq!((stored.der.as_slice(), &stored.path), (&b"old"[..], &folder.path().join(holder)));
            assert_eq!(stored.with(b"new"), expected);
        }
    }
}
