//! Keeps a copy of the objects of one kind.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use smartnat_api::meta::Key;
use smartnat_k8s::source::trimmed::{Trim, Trimmed};

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const WATCH_SECONDS: u32 = 60;
const EXPIRED: u16 = 410;

/// The watch ends when this is dropped.
pub struct Watched<T> {
    listing: watch::Receiver<Listing<T>>,
    _task: JoinSet<()>,
}

struct Listing<T> {
    /// `None` until a list is complete. A later list replaces it only once it is complete too.
    objects: Option<Arc<BTreeMap<Key, T>>>,
    error: Option<String>,
}

impl<T: Trim + Clone + Debug + PartialEq + Send + Sync + 'static> Watched<T> {
    /// Tells `changed` of every change to what is kept.
    pub fn start(api: Api<Trimmed<T>>, config: Config, changed: &Arc<Notify>) -> Self {
        let (sender, listing) = watch::channel(Listing {
            objects: None,
            error: None,
        });
        let mut task = JoinSet::new();
        task.spawn(follow(api, config, sender, changed.clone()));
        Self {
            listing,
            _task: task,
        }
    }

    pub fn objects(&self) -> Option<Arc<BTreeMap<Key, T>>> {
        self.listing.borrow().objects.clone()
    }

    /// Why the copy may be out of date.
    pub fn error(&self) -> Option<String> {
        self.listing.borrow().error.clone()
    }
}

async fn follow<T: Trim + Clone + Debug + PartialEq + Send + Sync + 'static>(
    api: Api<Trimmed<T>>,
    config: Config,
    listing: watch::Sender<Listing<T>>,
    changed: Arc<Notify>,
) {
    let key = |it: &Trimmed<T>| Key::new(&it.namespace().unwrap_or_default(), &it.name_any());
    let url = api.resource_url().to_owned();
    let mut backoff = MIN_BACKOFF;
    let update = |change: &mut dyn FnMut(&mut Listing<T>) -> bool| {
        if listing.send_if_modified(change) {
            changed.notify_one();
        }
    };
    let set = |key: Key, mut object: Option<T>| {
        update(&mut |listing| {
            let stale = (listing.objects.as_mut()).filter(|it| it.get(&key) != object.as_ref());
            let Some(objects) = stale.map(Arc::make_mut) else {
                return false;
            };
            match object.take() {
                Some(object) => objects.insert(key.clone(), object),
                None => objects.remove(&key),
            };
            true
        });
    };
    // Each failure leads to a new list, since a resumed watch gives no sign that it works again.
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone().timeout(WATCH_SECONDS)));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(it)) => drop(listed.insert(key(&it), it.object)),
                Ok(Event::InitDone) => update(&mut |listing| {
                    listing.objects = Some(Arc::new(std::mem::take(&mut listed)));
                    listing.error = None;
                    backoff = MIN_BACKOFF;
                    true
                }),
                Ok(Event::Apply(it)) => set(key(&it), Some(it.object)),
                Ok(Event::Delete(it)) => set(key(&it), None),
                Err(error) => {
                    let error = explain(&error).map(|why| format!("cannot watch {url}: {why}"));
                    update(&mut |it| std::mem::replace(&mut it.error, error.clone()) != error);
                    break;
                }
            }
        }
        tokio::time::sleep(backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

fn explain(error: &Error) -> Option<String> {
    match error {
        Error::WatchError(status)
        | Error::InitialListFailed(kube::Error::Api(status))
        | Error::WatchStartFailed(kube::Error::Api(status)) => {
            (status.code != EXPIRED).then(|| status.message.trim().to_owned())
        }
        other => Some(other.to_string()),
    }
}
