//! A watch that keeps only a summary of each object, so that thousands of them take little memory.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use crate::Error;
use crate::wake::WATCH_SECONDS;

/// A page of Nodes is held whole while it is read.
const PAGE: u32 = 100;
/// A watch that has failed for this long is no ground for a decision, and is begun again with a new list.
const MOST_STALE: Duration = Duration::from_mins(1);
const FIRST_LIST: Duration = Duration::from_secs(20);
const STILL_FAILING: Duration = Duration::from_secs(15);

pub(crate) type Summaries<T> = Arc<BTreeMap<String, Arc<T>>>;

/// Holds why it is empty while it has no list that can be trusted.
pub(crate) struct Cache<T> {
    state: watch::Receiver<Result<Summaries<T>, String>>,
    /// A read waits for the first list until then. After that it would only slow down the work that can do without.
    first_list_due: tokio::time::Instant,
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// `is_news` says whether a change from one summary to another is worth a reconcile.
    pub(crate) fn start<K>(
        api: Api<K>,
        selection: watcher::Config,
        wake: &Arc<Notify>,
        summarise: fn(K) -> T,
        is_news: fn(&T, &T) -> bool,
    ) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (sender, receiver) = watch::channel(Err(format!("{} has not been listed yet", api.resource_url())));
        let config = selection.timeout(WATCH_SECONDS).page_size(PAGE);
        let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
        let (mut events, wake) = (start(), Arc::clone(wake));
        tokio::spawn(async move {
            let (mut listed, mut failing) = (BTreeMap::new(), None::<(Instant, Instant)>);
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
                let now = Instant::now();
                // Errors in a row are a second apart. A quiet watch that works has no event to show it.
                failing = event.as_ref().err().map(|_| match failing {
                    Some((since, last)) if now - last < STILL_FAILING => (since, now),
                    _ => (now, now),
                });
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
                        let is_lost = failing.is_some_and(|(since, last)| last - since > MOST_STALE);
                        if is_lost || sender.borrow().is_err() {
                            tracing::warn!("{error}");
                            sender.send_modify(|state| *state = Err(error.to_string()));
                            (events, failing) = (start(), None);
                        }
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        Self { state: receiver, first_list_due: tokio::time::Instant::now() + FIRST_LIST }
    }

    /// For what a reconcile can do without.
    pub(crate) fn read_if_listed(&self) -> Option<Summaries<T>> {
        self.state.borrow().clone().ok()
    }

    pub(crate) async fn read(&self) -> Result<Summaries<T>, Error> {
        let mut receiver = self.state.clone();
        drop(tokio::time::timeout_at(self.first_list_due, receiver.wait_for(Result::is_ok)).await);
        self.state.borrow().clone().map_err(Error::NotListed)
    }
}
