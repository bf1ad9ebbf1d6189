//! An OpenID Connect provider of two static files.

use serde_json::{Value, json};

use crate::{Cluster, Node};

pub struct Issuer {
    pub url: String,
    pub certificate: String,
    /// For the subject `tester`, in the group `admins`.
    pub token: String,
}

impl Issuer {
    /// It serves until the test is over.
    pub fn start(node: &Node) -> Self {
        let address = node.address();
        let url = format!("https://{address}:8443");
        let token = node.sh(&format!("url={url} address={address}{MAKE_FILES}"));
        node.serve(
            "issuer",
            &format!("env -C /srv/issuer openssl s_server -WWW -accept {address}:8443 -cert crt -key key"),
        );
        Self { url, certificate: node.sh("cat /srv/issuer/crt"), token }
    }

    /// A spec under which the API server accepts its tokens, and puts `prefix` before their names.
    pub fn spec(&self, prefix: &str) -> Value {
        let issuer = json!({"url": self.url, "certificateAuthority": self.certificate, "audiences": ["kubernetes"]});
        let content = json!({
            "apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration",
            "jwt": [{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": prefix}}}],
        });
        let file =
            json!({"name": "authentication.yaml", "flag": "authentication-config", "content": content.to_string()});
        json!({"apiServer": {"files": [file]}})
    }

    /// Who the node's own API server takes the token for.
    pub fn whoami(&self, cluster: &Cluster, node: &Node) -> Result<String, String> {
        let server = format!("--server=https://{}:6443", node.address());
        let login = ["--kubeconfig=/dev/null", &server, "--insecure-skip-tls-verify", "--token", &self.token];
        cluster.try_kubectl(&[&login[..], &["auth", "whoami"]].concat(), "")
    }
}

/// Prints the token.
const MAKE_FILES: &str = r#"
    mkdir -p /srv/issuer/.well-known; cd /srv/issuer
    b64() { basenc --base64url -w0 | tr -d =; }
    openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=issuer -addext subjectAltName=IP:$address 2>/dev/null
    n=$(openssl rsa -in key -noout -modulus | cut -d= -f2 | basenc --base16 -d | b64)
    printf '{"keys":[{"kty":"RSA","alg":"RS256","kid":"k","e":"AQAB","n":"%s"}]}' "$n" >keys
    printf '{"issuer":"%s","jwks_uri":"%s/keys"}' $url $url >.well-known/openid-configuration
    claims=$(printf '{"iss":"%s","aud":"kubernetes","sub":"tester","groups":["admins"],"exp":%d}' $url $(($(date +%s) + 7200)))
    signed=$(printf '{"alg":"RS256","kid":"k"}' | b64).$(printf %s "$claims" | b64)
    printf %s.%s "$signed" "$(printf %s "$signed" | openssl dgst -sha256 -sign key | b64)""#;
