//! One link to the gateway for each key that is in use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use smartnat_core::index::Index;
use smartnat_core::tunnel::{KeyRef, LinkState, Refusal, SessionStatus, Wishes};
use smartnat_tunnel::connector::{Link, Settings};
use smartnat_tunnel::digest;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

use super::keys::{self, Key};
use crate::edge::secrets::Lookup;

/// The longest that the link of an earlier key serves beside that of a new one which does not work.
const OVERLAP: Duration = Duration::from_secs(10);

pub struct Links {
    settings: Settings,
    drain_timeout: Duration,
    own_key: watch::Receiver<Key>,
    pub secrets: Lookup,
    entries: BTreeMap<KeyRef, Entry>,
    /// Each ends when a link that is no longer wanted has drained.
    leaving: JoinSet<()>,
    is_stopping: bool,
}

#[derive(Default)]
struct Entry {
    link: Option<(Link, watch::Receiver<Arc<LinkState>>)>,
    /// Why there is no key for it.
    failure: Option<Refusal>,
    /// What the index has.
    state: Arc<LinkState>,
    /// The link's own state from which that was made, and how many of its answers refuse.
    seen: Option<Arc<LinkState>>,
    refused: usize,
    /// For the links that it has replaced.
    is_settled: watch::Sender<bool>,
}

impl Links {
    pub fn new(
        settings: Settings,
        drain_timeout: Duration,
        own_key: watch::Receiver<Key>,
        secrets: Lookup,
    ) -> Self {
        Self {
            settings,
            drain_timeout,
            own_key,
            secrets,
            entries: BTreeMap::from([(None, Entry::default())]),
            leaving: JoinSet::new(),
            is_stopping: false,
        }
    }

    /// Tells the links what the index wishes, if the edge `can_serve` that, and the index what they have
    /// heard.
    pub fn reconcile(&mut self, index: &mut Index, can_serve: bool) {
        if self.is_stopping {
            return;
        }
        let wishes = index.wishes().filter(|_| can_serve).cloned();
        if let Some(wishes) = &wishes {
            self.keep_only(wishes, index);
        }
        let own_key = self.own_key.borrow_and_update().clone();
        for name in Vec::from_iter(self.entries.keys().cloned()) {
            let key = match (&name, &own_key) {
                (Some(name), Ok(own)) => self
                    .secrets
                    .get(name)
                    .map(|it| keys::of_tunnel(name, &it, own)),
                _ => Some(own_key.clone()),
            };
            key.into_iter().for_each(|it| self.set_key(&name, it));
        }
        for (name, entry) in &mut self.entries {
            if let Some(((link, _), wishes)) = entry
                .link
                .as_ref()
                .zip(wishes.as_ref().and_then(|it| it.get(name)))
            {
                link.set_wishes(wishes);
            }
            if entry.refresh() {
                index.set_link(name.clone(), Some(entry.state.clone()));
            }
        }
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        let states = self.entries.values_mut().filter_map(|it| it.link.as_mut());
        let mut events: Vec<_> = states
            .map(|(_, it)| it.changed().map(drop).boxed())
            .collect();
        if !self.is_stopping {
            events.push(self.own_key.changed().map(drop).boxed());
        }
        events.push(self.secrets.changed().boxed());
        if !self.leaving.is_empty() {
            events.push(self.leaving.join_next().map(drop).boxed());
        }
        select_all(events).await;
    }

    /// Whether the connector's own key works, and no other is still being tried.
    pub fn is_ready(&self) -> bool {
        !self.is_stopping
            && self.entries.iter().all(|(name, it)| {
                *it.is_settled.borrow() || name.is_some() && it.state.failure.is_some()
            })
    }

    pub fn refused(&self) -> usize {
        self.entries.values().map(|it| it.refused).sum()
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        let links = self.entries.values().filter_map(|it| it.link.as_ref());
        links.flat_map(|(link, _)| link.sessions()).collect()
    }

    /// If the connector `leaves`, the gateway frees what it has.
    pub fn stop(&mut self, leaves: bool) {
        self.is_stopping = true;
        for (link, _) in std::mem::take(&mut self.entries)
            .into_values()
            .filter_map(|it| it.link)
        {
            self.leaving
                .spawn(timeout(self.drain_timeout, link.drain(leaves)).map(drop));
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.leaving.is_empty()
    }

    fn keep_only(&mut self, wishes: &BTreeMap<KeyRef, Arc<Wishes>>, index: &mut Index) {
        for (name, entry) in self
            .entries
            .extract_if(.., |name, _| !wishes.contains_key(name))
        {
            index.set_link(name, None);
            if let Some((link, _)) = entry.link {
                self.leaving
                    .spawn(timeout(self.drain_timeout, link.drain(true)).map(drop));
            }
        }
        for name in wishes.keys() {
            self.entries.entry(name.clone()).or_default();
        }
        self.secrets
            .want(wishes.keys().flatten().cloned().collect());
    }

    fn set_key(&mut self, name: &KeyRef, key: Key) {
        let Some(entry) = self.entries.get_mut(name) else {
            return;
        };
        if entry.link.as_ref().map(|it| it.0.key()) == key.as_ref().ok()
            && entry.failure.as_ref() == key.as_ref().err()
        {
            return;
        }
        if let (None, Err(refusal)) = (name, &key) {
            warn!("{}: {}", refusal.reason, refusal.message);
        }
        let mut settings = self.settings.clone();
        if let Some(name) = name {
            // Nothing would release what it has if its Tunnel were deleted while no connector runs.
            settings.site =
                format!("{}-{}", settings.site, &digest(&name.to_string())[..12]).into();
            (settings.is_transient, settings.metrics) = (true, None);
        }
        entry.failure = key.as_ref().err().cloned();
        let new = key
            .ok()
            .map(|key| Link::start(key, settings))
            .map(|it| (it.state(), it));
        entry.is_settled.send_replace(false);
        let mut is_settled = entry.is_settled.subscribe();
        if let Some((old, _)) =
            std::mem::replace(&mut entry.link, new.map(|(state, link)| (link, state)))
        {
            let (drain_timeout, overlap) = (
                self.drain_timeout,
                if entry.link.is_some() {
                    OVERLAP
                } else {
                    Duration::ZERO
                },
            );
            self.leaving.spawn(async move {
                let _ = timeout(overlap, is_settled.wait_for(|it| *it)).await;
                let _ = timeout(drain_timeout, old.drain(false)).await;
            });
        }
    }
}

impl Entry {
    /// Returns whether the state has changed.
    fn refresh(&mut self) -> bool {
        let latest = self
            .link
            .as_mut()
            .map(|it| it.1.borrow_and_update().clone());
        let seen = std::mem::replace(&mut self.seen, latest.clone());
        let mut state = match latest {
            Some(state) if seen.is_some_and(|it| Arc::ptr_eq(&it, &state)) => return false,
            Some(state) => LinkState::clone(&state),
            None => LinkState {
                failure: self.failure.clone(),
                ..LinkState::default()
            },
        };
        // A new key starts from what the last one knew, so that no host leaves the table meanwhile.
        if state.offers.is_none() {
            state.offers.clone_from(&self.state.offers);
        }
        let is_settled = self.link.as_ref().is_some_and(|it| it.0.is_settled());
        if !is_settled {
            state.memories = self
                .state
                .memories
                .clone()
                .into_iter()
                .chain(state.memories)
                .collect();
        }
        self.is_settled
            .send_if_modified(|it| std::mem::replace(it, is_settled) != is_settled);
        let has_changed = state != *self.state;
        if has_changed {
            let answers = state.answers.values();
            self.refused = answers.filter(|(_, it)| it.refusal.is_some()).count();
            self.state = Arc::new(state);
        }
        has_changed
    }
}
