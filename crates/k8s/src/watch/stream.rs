//! kube's watcher with trimmed objects, backoff, and a rule for missing CRDs.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::core::ApiResource;
use kube::runtime::watcher::{self, Config, Error, watcher};
use kube::{Api, Client, ResourceExt};
use smartnat_api::meta::Key;
use smartnat_api::registry::KindInfo;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use crate::client::{self, Failure};
use crate::trimmed::{Trim, Trimmed};

const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Bounds how long a connection that died silently can go unnoticed.
const WATCH_SECONDS: u32 = 60;

#[derive(Debug, PartialEq, Eq)]
pub enum Event<T> {
    /// `None` when the object was deleted.
    Set(Key, Option<T>),
    /// A list is complete, and these are all objects of the kind. Only now may others be pruned.
    Listed(HashSet<Key>),
    /// The watch will retry. This says nothing about which objects exist.
    Failed(Failure),
}

impl<T> Event<T> {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Failed(failure) if failure.code == 403)
    }
}

/// What to watch. The default is every object of the kind, in all namespaces.
pub struct Watch {
    client: Client,
    resource: ApiResource,
    namespace: String,
    config: Config,
    is_optional: bool,
    relists_after_failure: bool,
    relist: Arc<Notify>,
}

struct State<T> {
    watch: Watch,
    watcher: BoxStream<'static, watcher::Result<watcher::Event<Trimmed<T>>>>,
    /// The keys of the list in progress.
    listed: HashSet<Key>,
    /// The last event was the empty list that stands for a missing CRD.
    is_crd_missing: bool,
    backoff: Duration,
    retry_at: Option<Instant>,
}

impl Watch {
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            resource,
            namespace: String::new(),
            config: Config::default().timeout(WATCH_SECONDS),
            is_optional: false,
            relists_after_failure: false,
            relist: Arc::default(),
        }
    }

    /// An optional kind is listed as empty while its CRD is missing. Only a 404 means that.
    pub fn registered(client: &Client, kind: &KindInfo) -> Self {
        Self {
            is_optional: !kind.is_required(),
            ..Self::new(client, kind.resource.clone())
        }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.namespace);
        self
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.config = self.config.labels(selector);
        self
    }

    pub fn name(mut self, name: &str) -> Self {
        self.config = self.config.fields(&format!("metadata.name={name}"));
        self
    }

    /// Relists after any failure, since only a completed list clears a cache's error.
    pub(super) fn relist_after_failure(mut self) -> Self {
        self.relists_after_failure = true;
        self
    }

    /// A notification of it makes the watch list all objects again.
    pub fn relist_trigger(&self) -> Arc<Notify> {
        self.relist.clone()
    }

    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    /// The stream never ends.
    pub fn events<T: Trim>(self) -> impl Stream<Item = Event<T>> + Send {
        let state = State {
            watcher: watcher(self.api(), self.config.clone()).boxed(),
            watch: self,
            listed: HashSet::new(),
            is_crd_missing: false,
            backoff: MIN_BACKOFF,
            retry_at: None,
        };
        stream::unfold(state, |mut state| async move {
            Some((state.next().await?, state))
        })
    }

    pub(super) fn api<T>(&self) -> Api<Trimmed<T>> {
        client::api(&self.client, &self.namespace, &self.resource)
    }
}

impl<T: Trim> State<T> {
    async fn next(&mut self) -> Option<Event<T>> {
        let key = |it: &Trimmed<T>| Key::new(&it.namespace().unwrap_or_default(), &it.name_any());
        let event = loop {
            if let Some(due) = self.retry_at.filter(|due| *due > Instant::now()) {
                sleep_until(due).await;
            }
            let event = tokio::select! {
                biased;
                () = self.watch.relist.notified() => None,
                event = self.watcher.next() => Some(event?),
            };
            let Some(event) = event else {
                self.relist();
                continue;
            };
            match event {
                Ok(watcher::Event::Init) => self.listed.clear(),
                Ok(watcher::Event::InitApply(it)) => {
                    let key = key(&it);
                    self.listed.insert(key.clone());
                    break Event::Set(key, Some(it.object));
                }
                Ok(watcher::Event::InitDone) => break Event::Listed(mem::take(&mut self.listed)),
                Ok(watcher::Event::Apply(it)) => break Event::Set(key(&it), Some(it.object)),
                Ok(watcher::Event::Delete(it)) => break Event::Set(key(&it), None),
                Err(error) => {
                    self.back_off(matches!(error, Error::InitialListFailed(_)));
                    if let Some(event) = self.recover(error) {
                        return Some(event);
                    }
                }
            }
        };
        self.is_crd_missing = false;
        Some(event)
    }

    /// The delay doubles, and starts over once the watch has gone a while without a failure. The
    /// time that a failed list took does not count, or a slow server would be asked most often.
    fn back_off(&mut self, was_listing: bool) {
        self.backoff = match self.retry_at {
            Some(last) if was_listing || last.elapsed() < MAX_BACKOFF => {
                MAX_BACKOFF.min(self.backoff * 2)
            }
            _ => MIN_BACKOFF,
        };
        self.retry_at = Some(Instant::now() + self.backoff);
    }

    /// Returns what the consumer needs to know about the error, if anything.
    fn recover(&mut self, error: Error) -> Option<Event<T>> {
        let was_listing = matches!(error, Error::InitialListFailed(_));
        let failure = match error {
            Error::WatchError(status) => kube::Error::Api(status).into(),
            Error::InitialListFailed(error @ kube::Error::Api(_))
            | Error::WatchStartFailed(error @ kube::Error::Api(_)) => error.into(),
            other => Failure::unanswered(other),
        };
        let plural = &self.watch.resource.plural;
        match failure.code {
            404 if self.watch.is_optional && was_listing => {
                let is_news = !mem::replace(&mut self.is_crd_missing, true);
                return is_news.then(|| Event::Listed(HashSet::new()));
            }
            404 if self.watch.is_optional => debug!("the CRD of {plural} is gone"),
            410 => debug!("the watch of {plural} expired; listing them again"),
            _ => {
                self.is_crd_missing = false;
                if self.watch.relists_after_failure {
                    self.relist();
                }
                return Some(Event::Failed(failure));
            }
        }
        self.relist();
        None
    }

    fn relist(&mut self) {
        self.watcher = watcher(self.watch.api(), self.watch.config.clone()).boxed();
    }
}
