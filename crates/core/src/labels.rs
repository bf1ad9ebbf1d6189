//! A Node's labels, packed into one string. As a map they are a quarter of the controller's memory for each node.

use std::collections::BTreeMap;

use kubeturn_api::NodeSelector;

/// `key=value,key=value`. Kubernetes allows neither separator in a key or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl From<&BTreeMap<String, String>> for Labels {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self(pairs.join(",").into())
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn meet(&self, selector: &NodeSelector) -> bool {
        selector.matches_by(|key| self.get(key))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_key_is_found() {
        let map = [("a", ""), ("beta.size", "small"), ("size", "large"), ("size2", "x")];
        let labels = super::Labels::from(&map.map(|(key, value)| (key.into(), value.into())).into());
        assert_eq!(
            ["a", "size", "siz", "large", ""].map(|key| labels.get(key)),
            [Some(""), Some("large"), None, None, None]
        );
    }
}
