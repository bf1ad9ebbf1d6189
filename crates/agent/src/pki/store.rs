//! A certificate inside a PEM file or a kubeconfig. Replacing it leaves the rest of the file as it is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_core::certificates::copies;
use kubeturn_core::{items, yaml};
use serde_json::Value;

pub struct StoredCertificate {
    /// The file that really holds it, which for a kubeconfig may be another.
    pub path: PathBuf,
    pub text: String,
    pub der: Vec<u8>,
    /// The PEM that a kubeconfig embeds.
    embedded: Option<String>,
}

/// The first certificate of a PEM text. A chain or a key may follow.
pub fn first(pem: &str) -> Result<Vec<u8>> {
    copies::first(pem).context("it has no whole certificate")
}

/// Installers give the kubelet's other names than kubeadm does.
pub fn is_kubeconfig(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "conf") || path.to_string_lossy().ends_with("kubeconfig")
}

impl StoredCertificate {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, |path| Ok(fs::read_to_string(path)?))
    }

    pub fn read_with(path: &Path, text_of: impl Fn(&Path) -> Result<String>) -> Result<Self> {
        let read = || {
            let text = text_of(path)?;
            if !is_kubeconfig(path) {
                return Ok(Self { path: path.into(), der: first(&text)?, text, embedded: None });
            }
            let config = yaml::parse(&text)?;
            let user = current_user(&config);
            if let Some(data) = user["client-certificate-data"].as_str() {
                let pem = String::from_utf8(BASE64_STANDARD.decode(data)?)?;
                anyhow::ensure!(text.contains(data), "its certificate is not on one line");
                return Ok(Self { path: path.into(), der: first(&pem)?, text, embedded: Some(pem) });
            }
            let file = path
                .with_file_name("")
                .join(user["client-certificate"].as_str().context("it has no client certificate")?);
            let text = text_of(&file)?;
            anyhow::Ok(Self { der: first(&text)?, path: file, text, embedded: None })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// The file's text with another certificate in this one's place.
    pub fn with(&self, der: &[u8]) -> String {
        let mut pem = self.embedded.as_ref().unwrap_or(&self.text).clone();
        if let Some((_, place)) = copies::blocks(&pem).into_iter().next() {
            pem.replace_range(place, &copies::body(der));
        }
        match &self.embedded {
            Some(old) => self.text.replace(&BASE64_STANDARD.encode(old), &BASE64_STANDARD.encode(pem)),
            None => pem,
        }
    }
}

/// The API server that a kubeconfig leads to, as it describes it.
pub fn current_cluster(config: &Value) -> &Value {
    current(config, "clusters", "cluster")
}

/// The credentials that it uses there.
pub fn current_user(config: &Value) -> &Value {
    current(config, "users", "user")
}

fn current<'a>(config: &'a Value, list: &str, kind: &str) -> &'a Value {
    let named = |list: &str, name: &Value| items(&config[list]).iter().find(|entry| entry["name"] == *name);
    let context = named("contexts", &config["current-context"]);
    context.and_then(|context| named(list, &context["context"][kind])).map_or(&Value::Null, |entry| &entry[kind])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(body: &str) -> String {
        copies::pem(body.as_bytes())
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
