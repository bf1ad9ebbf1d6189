//! A watch that keeps only a summary of each object, so that thousands of them take little memory.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use crate::Error;
use crate::wake::WATCH_SECONDS;

/// A page of Nodes is held whole while it is read.
const PAGE: u32 = 200;

pub(crate) type Summaries<T> = Arc<BTreeMap<String, Arc<T>>>;

/// Holds why it is empty until the first list has been read.
pub(crate) struct Cache<T>(watch::Receiver<Result<Summaries<T>, String>>);

impl<T: Send + Sync + 'static> Cache<T> {
    /// `is_news` says whether a change from one summary to another is worth a pass.
    pub(crate) fn start<K>(
        api: Api<K>,
        labels: &str,
        wake: &Arc<Notify>,
        summarise: fn(K) -> T,
        is_news: fn(&T, &T) -> bool,
    ) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (sender, receiver) = watch::channel(Err(format!("{} has not been listed yet", api.resource_url())));
        let config = watcher::Config::default().labels(labels).timeout(WATCH_SECONDS).page_size(PAGE);
        let (mut events, wake) = (watcher::watcher(api, config).boxed(), Arc::clone(wake));
        tokio::spawn(async move {
            let mut listed = BTreeMap::new();
            let edit = |name: String, new: Option<T>| {
                sender.send_modify(|state: &mut Result<Summaries<T>, String>| {
                    let Ok(all) = state.as_mut().map(Arc::make_mut) else { return };
                    let old = all.remove(&name);
                    if old.zip(new.as_ref()).is_none_or(|(old, new)| is_news(&old, new)) {
                        wake.notify_one();
                    }
                    all.extend(new.map(|new| (name, Arc::new(new))));
                });
            };
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => drop(listed.insert(object.name_any(), Arc::new(summarise(object)))),
                    Ok(Event::InitDone) => {
                        sender.send_modify(|state| *state = Ok(Arc::new(std::mem::take(&mut listed))));
                        wake.notify_one();
                    }
                    Ok(Event::Apply(object)) => edit(object.name_any(), Some(summarise(object))),
                    Ok(Event::Delete(object)) => edit(object.name_any(), None),
                    Err(error) => {
                        sender.send_modify(|state| drop(state.as_mut().map_err(|why| *why = error.to_string())));
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        Self(receiver)
    }

    pub(crate) async fn read(&self) -> Result<Summaries<T>, Error> {
        let mut receiver = self.0.clone();
        drop(tokio::time::timeout(Duration::from_secs(20), receiver.wait_for(Result::is_ok)).await);
        self.0.borrow().clone().map_err(Error::NotListed)
    }
}
