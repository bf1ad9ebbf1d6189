//! Reads the content of the spec's files and secret variables, and freezes it in one immutable Secret for each revision.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{ClusterConfigSpec, Order, Settings, names};
use kubeturn_core::files::{self, Fingerprint, Source, Sources};
use kubeturn_core::rollout::Ledger;

use crate::error::Action;
use crate::{Error, salt};

/// By digest, plain and salted.
pub(crate) type Contents = BTreeMap<String, Vec<u8>>;

/// A preview has no revision of its own.
pub(crate) fn secret_name(revision: Option<&str>) -> String {
    revision.map_or("kubeturn-plan".into(), |revision| format!("kubeturn-revision-{revision}"))
}

pub(crate) async fn read(
    client: &Client,
    spec: Option<&ClusterConfigSpec>,
    pki: PathBuf,
) -> Result<(Sources, Contents), Error> {
    let (mut sources, mut contents) = (Sources { pki, ..Sources::default() }, Contents::new());
    for text in spec.map(files::all).unwrap_or_default().into_iter().filter_map(|file| file.content) {
        contents.insert(Fingerprint::of(text.as_bytes()).digest, text.into());
    }
    // Each object is read once, so that two keys of it, such as a certificate and its key, belong together.
    let mut objects = BTreeMap::new();
    for (_, source) in spec.into_iter().flat_map(files::references).collect::<Vec<_>>() {
        let object = source.to_string();
        if !objects.contains_key(&object) {
            objects.insert(object.clone(), data(client, &source).await?);
        }
        if matches!(source, Source::Secret(_)) && sources.salt.is_none() {
            sources.salt = Some(salt::read(client).await?);
        }
        let (Source::ConfigMap(reference) | Source::Secret(reference)) = &source;
        let content = match &objects[&object] {
            Some(data) => data.get(&reference.key).ok_or_else(|| format!("{object} has no key {}", reference.key)),
            None => Err(format!("{object} does not exist in the namespace {}", client.default_namespace())),
        };
        let keep = |content: &Vec<u8>| {
            let fingerprint = Fingerprint::of(content);
            let salted = sources.salt.as_ref().map(|salt| salt.digest(&fingerprint.digest));
            contents.extend(salted.into_iter().chain([fingerprint.digest.clone()]).map(|key| (key, content.clone())));
            fingerprint
        };
        if let (Source::ConfigMap(_), Ok(Ok(text))) = (&source, content.as_ref().map(|bytes| str::from_utf8(bytes))) {
            sources.texts.insert(source.clone(), text.into());
        }
        sources.found.insert(source, content.map(keep));
    }
    Ok((sources, contents))
}

async fn data(client: &Client, source: &Source) -> Result<Option<BTreeMap<String, Vec<u8>>>, Error> {
    let bytes =
        |data: Option<BTreeMap<String, ByteString>>| data.into_iter().flatten().map(|(key, value)| (key, value.0));
    let data = match source {
        Source::Secret(reference) => {
            let secret = Api::<Secret>::default_namespaced(client.clone()).get_opt(&reference.name).await;
            secret.map(|secret| Some(bytes(secret?.data).collect()))
        }
        Source::ConfigMap(reference) => {
            let map = Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(&reference.name).await;
            let texts = |data: Option<BTreeMap<String, String>>| {
                data.into_iter().flatten().map(|(key, text)| (key, text.into()))
            };
            map.map(|map| map.map(|map| texts(map.data).chain(bytes(map.binary_data)).collect()))
        }
    };
    data.action(format!("read {source}"))
}

/// Does nothing if the sources have moved on since the revision was made: its Secret is from that time.
pub(crate) async fn freeze(
    client: &Client,
    revision: Option<&str>,
    settings: &Settings,
    contents: &Contents,
) -> Result<(), Error> {
    let entry = |digest: &String| Some((digest.clone(), ByteString(contents.get(digest)?.clone())));
    let data: Option<BTreeMap<_, _>> = files::digests(settings).map(entry).collect();
    let Some(data) = data.filter(|data| !data.is_empty()) else { return Ok(()) };
    let labels = revision.map(|revision| [(names::REVISION.into(), revision.into())].into());
    let metadata = ObjectMeta { name: Some(secret_name(revision)), labels, ..ObjectMeta::default() };
    let secret = Secret { metadata, data: Some(data), immutable: Some(true), ..Secret::default() };
    let created = Api::default_namespaced(client.clone()).create(&PostParams::default(), &secret).await;
    created.action_unless(409, "store the revision's files")
}

/// For when kubeturn's namespace was made anew. The Secret is immutable, so it gets the files of every node at once.
pub(crate) async fn freeze_again(
    client: &Client,
    order: &Order,
    ledger: &Ledger,
    contents: &Contents,
) -> Result<(), Error> {
    let revision = [&ledger.rollout.revision, &ledger.applied].into_iter().find(|known| known.id == order.revision);
    match revision {
        Some(revision) if files::digests(&order.settings).next().is_some() => {
            freeze(client, Some(&revision.id), &revision.settings, contents).await
        }
        _ => Ok(()),
    }
}

/// So that it can be frozen again under other digests.
pub(crate) async fn thaw(client: &Client, revision: &str) -> Result<(), Error> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let deleted = secrets.delete(&secret_name(Some(revision)), &DeleteParams::default()).await;
    deleted.action_unless(404, "replace the revision's files")
}

pub(crate) async fn keep_only(client: &Client, revisions: [&String; 2]) -> Result<(), Error> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let frozen =
        secrets.list_metadata(&ListParams::default().labels(names::REVISION)).await.action("list the revisions")?;
    for secret in frozen.iter().filter(|secret| !revisions.map(|id| secret_name(Some(id))).contains(&secret.name_any()))
    {
        secrets
            .delete(&secret.name_any(), &DeleteParams::default())
            .await
            .action_unless(404, "delete an old revision")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kubeturn_core::overrides::Matched;
    use kubeturn_core::revision::Revision;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_secret_that_is_made_again_for_one_node_has_the_files_of_every_node() {
        let files = |content| json!({"files": [{"name": "f", "content": content}]});
        let large = json!({"name": "l", "nodeSelector": {"matchLabels": {"size": "l"}}, "scheduler": files("large")});
        let spec = serde_json::from_value(json!({"scheduler": files("small"), "overrides": [large]})).unwrap();
        let (client, bodies) = crate::fake_api::client(|_| Some(json!({"metadata": {}})));
        let (_, contents) = read(&client, Some(&spec), "/pki".into()).await.unwrap();
        let mut ledger = Ledger::default();
        ledger.rollout.revision = Revision::freeze(&spec).unwrap();

        let released = include_str!("../../../tests/released/307a6ad/order/apply.json");
        let order = Order {
            revision: ledger.rollout.revision.id.clone(),
            settings: Matched::default().resolve(&ledger.rollout.revision.settings),
            ..serde_json::from_str(released).unwrap()
        };
        freeze_again(&client, &order, &ledger, &contents).await.unwrap();
        let secret: Secret = serde_json::from_value(bodies.lock().unwrap()[0].clone()).unwrap();
        let mut stored: Vec<_> = secret.data.unwrap().into_values().map(|content| content.0).collect();
        stored.sort();
        assert_eq!(stored, [b"large", b"small"]);
    }
}
