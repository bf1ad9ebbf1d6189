//! Recognises passwords and tokens among settings, so that they stay on their node. A false alarm only hides a value.

use serde_json::Value;

/// Stands for a value that is not shown.
pub const HIDDEN: &str = "***";

/// Endings of a name, without its punctuation, whose value is a secret whatever it looks like.
const SECRET_NAMES: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "apikey", "accesskey", "secretkey", "keydata"];
/// Last words of a name whose value is a secret, or else the path of a file with one.
const SECRET_WORDS: [&str; 7] = ["token", "key", "pass", "pwd", "credential", "credentials", "authorization"];
/// Switches, and the kinds of etcd's `auth-token`.
const HARMLESS: [&str; 5] = ["", "true", "false", "simple", "jwt"];

/// Whether a flag, variable or field of this name holds a credential.
pub fn is_in(name: &str, value: &str) -> bool {
    is_named_as_one(name, value)
        || value.contains("PRIVATE KEY-----")
        || value.split([',', ' ', '\n']).any(has_login)
        || value.split([',', ' ', '\n', ';', '&', '?']).any(is_secret_pair)
}

/// The same for any part of a pod or a configuration.
pub fn is_in_value(name: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => is_in(name, text),
        Value::Array(list) => {
            let is_spaced_flag = |pair: &[Value]| match pair {
                [Value::String(flag), Value::String(value)] => {
                    flag.starts_with('-') && !flag.contains('=') && !value.starts_with('-') && is_in(flag, value)
                }
                _ => false,
            };
            list.iter().any(|item| is_in_value(name, item)) || list.windows(2).any(is_spaced_flag)
        }
        Value::Object(fields) => fields.iter().any(|(key, inner)| match key.as_str() {
            // A variable, a flag or a header.
            "value" => is_in_value(value["name"].as_str().unwrap_or_default(), inner),
            // That of a toleration or a selector.
            "key" => false,
            _ => is_in_value(key, inner),
        }),
        _ => false,
    }
}

/// The same for one line of a file: YAML, JSON, a Corefile, or the API server's list of tokens.
pub fn is_in_line(line: &str) -> bool {
    let line = line.trim_start_matches([' ', '\t', '-']).trim_end();
    let first_word = line.split(' ').next().unwrap_or_default();
    let is_token_row = first_word.contains(',') && !first_word.contains([':', '#']) && line.matches(',').count() > 1;
    let words: Vec<_> =
        line.split([':', ' ', '\t', '"', '\'', ',', '{', '}']).filter(|word| !word.is_empty()).collect();
    // Only a line's first word is a name, unless the line holds a whole mapping.
    let names = if line.contains('{') { words.len() } else { 1 };
    is_token_row || is_in("", line) || words.windows(2).take(names).any(|pair| is_named_as_one(pair[0], pair[1]))
}

fn is_named_as_one(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let is_secret = SECRET_NAMES.iter().any(|ending| words.concat().ends_with(ending));
    let may_be_secret = words.last().is_some_and(|last| SECRET_WORDS.contains(last) || last.ends_with("token"));
    let is_harmless = HARMLESS.contains(&value.to_lowercase().as_str()) || value.starts_with("jwt,");
    !is_harmless && (is_secret || (may_be_secret && !value.starts_with('/')))
}

/// `scheme://user@host` or `user:password@host`. People leave a `/` or `#` in a password unescaped.
fn has_login(word: &str) -> bool {
    let Some((login, host)) = word.rsplit_once('@') else { return false };
    let has_login = match login.split_once("://") {
        Some((_, login)) => login.contains(':') || !login.contains('/'),
        None => login.contains(':'),
    };
    // An image may be written `name:tag@sha256:digest`.
    has_login && !host.starts_with("sha256:")
}

/// As in a query, a connection string, a list of headers or a command line.
fn is_secret_pair(pair: &str) -> bool {
    pair.split_once('=').is_some_and(|(name, value)| is_named_as_one(name, value))
}
