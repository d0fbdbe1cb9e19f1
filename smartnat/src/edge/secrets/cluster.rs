//! Secrets from an API server.
//!
//! One watch of all Secrets' metadata says which have changed, and only those that are wanted are
//! fetched. So the edge never sees another's content, and keeps nothing about it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Client};
use smartnat_api::values;
use smartnat_core::edge::SecretName;
use smartnat_k8s::client::{self, Failure};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::store::{Answer, Store, Wanted};

const MAX_FETCHES: usize = 16;
/// Metadata can be large too, since `kubectl apply` copies a Secret into an annotation.
const PAGE_SIZE: u32 = 100;
/// Bounds how long a connection that died silently can go unnoticed.
const WATCH_SECONDS: u32 = 60;
const RETRY: Duration = Duration::from_secs(1);
/// For what is forbidden. While the watch is, the Secrets are polled this often.
const SLOW_RETRY: Duration = Duration::from_secs(15);
const LOG_PAUSE: Duration = Duration::from_secs(60);

type Metadata = PartialObjectMeta<Secret>;
type Fetched = (SecretName, Result<Secret, Failure>);

struct Fetcher {
    client: Client,
    store: Store,
    wanted: Wanted,
    /// The resource version of each that was found.
    versions: HashMap<SecretName, Option<String>>,
    /// To be fetched, or fetched again.
    stale: BTreeSet<SecretName>,
    fetching: HashSet<SecretName>,
    forbidden: Vec<SecretName>,
    /// The wanted ones in the list that is under way.
    listed: HashSet<SecretName>,
    /// No fetch starts before this, after one that the server did not answer.
    paused_until: Option<Instant>,
    next_log: Instant,
}

/// With a `namespace`, it watches only that.
pub async fn run(client: Client, namespace: Option<String>, store: Store) {
    let api = match &namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let mut events = Box::pin(events(api));
    let mut fetches = FuturesUnordered::new();
    let mut slow_retries = tokio::time::interval(SLOW_RETRY);
    let mut fetcher = Fetcher {
        client,
        store,
        wanted: Wanted::default(),
        versions: HashMap::new(),
        stale: BTreeSet::new(),
        fetching: HashSet::new(),
        forbidden: Vec::new(),
        listed: HashSet::new(),
        paused_until: None,
        next_log: Instant::now(),
    };
    loop {
        fetches.extend(std::iter::from_fn(|| fetcher.next_fetch()));
        let pause = fetcher.paused_until;
        tokio::select! {
            Ok(()) = fetcher.store.wanted.changed() => fetcher.update_wanted(),
            Some(event) = events.next() => fetcher.note(event),
            Some(fetched) = fetches.next() => fetcher.finish(fetched),
            _ = slow_retries.tick() => fetcher.stale.extend(fetcher.forbidden.drain(..)),
            () = sleep_until(pause.unwrap_or_else(Instant::now)), if pause.is_some() => {
                fetcher.paused_until = None;
            }
        }
    }
}

/// Never ends, and pauses after each failure.
fn events(api: Api<Metadata>) -> impl Stream<Item = Result<Event<Metadata>, Failure>> {
    let config = Config::default()
        .timeout(WATCH_SECONDS)
        .page_size(PAGE_SIZE);
    let events = watcher(api, config).boxed();
    stream::unfold((events, None), |(mut events, pause)| async move {
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        let event = events.next().await?.map_err(|error| match error {
            watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => Failure::from(error),
            other => Failure {
                code: 0,
                message: other.to_string(),
            },
        });
        let pause = event.as_ref().err().and_then(|failure| match failure.code {
            403 => Some(SLOW_RETRY),
            410 => None,
            _ => Some(RETRY),
        });
        Some((event, (events, pause)))
    })
}

impl Fetcher {
    fn update_wanted(&mut self) {
        let wanted = self.store.take_wanted();
        self.stale.extend(wanted.difference(&self.wanted).cloned());
        self.versions.retain(|name, _| wanted.contains(name));
        self.wanted = wanted;
    }

    fn note(&mut self, event: Result<Event<Metadata>, Failure>) {
        let (secret, exists) = match event {
            Ok(Event::Init) => return self.listed.clear(),
            Ok(Event::InitApply(it) | Event::Apply(it)) => (it.metadata, true),
            Ok(Event::Delete(it)) => (it.metadata, false),
            Ok(Event::InitDone) => {
                let known = self.versions.keys().chain(&self.fetching);
                return (self.stale).extend(known.filter(|it| !self.listed.contains(it)).cloned());
            }
            Err(Failure { code: 410, .. }) => return,
            Err(failure) => {
                if failure.code == 403 {
                    self.stale.extend(self.wanted.iter().cloned());
                }
                return self.log("cannot watch Secrets", &failure);
            }
        };
        let name = SecretName {
            namespace: secret.namespace.unwrap_or_default(),
            name: secret.name.unwrap_or_default(),
        };
        if self.wanted.contains(&name) {
            if !exists || self.versions.get(&name) != Some(&secret.resource_version) {
                self.stale.insert(name.clone());
            }
            self.listed.insert(name);
        }
    }

    /// Two fetches of one Secret never overlap, or the older answer could come last.
    fn next_fetch(&mut self) -> Option<BoxFuture<'static, Fetched>> {
        while self.paused_until.is_none() && self.fetching.len() < MAX_FETCHES {
            let name = self
                .stale
                .iter()
                .find(|it| !self.fetching.contains(it))?
                .clone();
            self.stale.remove(&name);
            if !self.wanted.contains(&name) {
                continue;
            }
            // The names become part of a URL.
            if values::name(&name.namespace)
                .and(values::name(&name.name))
                .is_err()
            {
                self.store.answer(&name, Answer::Absent);
                continue;
            }
            self.fetching.insert(name.clone());
            let api = Api::<Secret>::namespaced(self.client.clone(), &name.namespace);
            let fetch = async move {
                let secret = client::request(api.get(&name.name)).await;
                (name, secret)
            };
            return Some(fetch.boxed());
        }
        None
    }

    fn finish(&mut self, (name, result): Fetched) {
        self.fetching.remove(&name);
        if !self.wanted.contains(&name) {
            return;
        }
        let failure = match result {
            Ok(secret) => {
                let data = secret
                    .data
                    .into_iter()
                    .flatten()
                    .map(|(key, it)| (key, it.0));
                self.store
                    .answer(&name, Answer::Found(Arc::new(data.collect())));
                return drop(self.versions.insert(name, secret.metadata.resource_version));
            }
            Err(Failure { code: 404, .. }) => {
                self.versions.remove(&name);
                return self.store.answer(&name, Answer::Absent);
            }
            Err(failure) => failure,
        };
        self.log(&format!("cannot read the Secret {name}"), &failure);
        // What the edge has stays in use.
        if !self.versions.contains_key(&name) {
            self.store
                .answer(&name, Answer::Unknown(describe(&failure)));
        }
        if failure.code == 403 {
            return self.forbidden.push(name);
        }
        self.paused_until = Some(Instant::now() + RETRY);
        self.stale.insert(name);
    }

    fn log(&mut self, what: &str, failure: &Failure) {
        if self.next_log <= Instant::now() {
            self.next_log = Instant::now() + LOG_PAUSE;
            warn!("{what}: {}", describe(failure));
        }
    }
}

fn describe(failure: &Failure) -> String {
    match failure.code {
        403 => format!("{failure}; let the edge's account get, list and watch Secrets"),
        _ => format!("{failure}; the edge keeps trying"),
    }
}
