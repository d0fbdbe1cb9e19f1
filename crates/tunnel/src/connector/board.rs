//! What the sessions of one key share: the wishes that go out, and what has come back from each address.

use std::sync::{Arc, Mutex};

use smartnat_api::status::Reason;
use smartnat_core::tunnel::{
    Answer, ByWish, Drops, LinkState, Memory, Refusal, SessionStatus, Wish, Wishes,
};
use smartnat_edge::Edge;
use smartnat_edge::lock::lock;
use tokio::sync::watch;

use super::metrics::Metrics;
use crate::carrier::Carrier;
use crate::key::ApiKey;
use crate::message::Welcome;
use crate::mux::{Budget, Mux};

#[derive(Clone)]
pub struct Settings {
    pub edge: Edge,
    pub site: Arc<str>,
    /// This replica's.
    pub name: Arc<str>,
    pub is_transient: bool,
    /// The preferred one first. It is not empty.
    pub carriers: Vec<Carrier>,
    /// `None` for a key that is not the connector's own.
    pub metrics: Option<Metrics>,
    /// A random number for this process.
    pub instance: u64,
}

pub struct Board {
    pub key: ApiKey,
    pub settings: Settings,
    pub budget: Arc<Budget>,
    /// With the memories that the answers have added.
    pub outgoing: watch::Sender<Option<Arc<Wishes>>>,
    pub state: watch::Sender<Arc<LinkState>>,
    /// With whether the site leaves.
    pub drain: watch::Sender<Option<bool>>,
    inner: Mutex<Inner>,
}

struct Inner {
    wishes: Option<Arc<Wishes>>,
    /// For each address of the key.
    views: Vec<View>,
}

/// What is known from one address.
#[derive(Clone, Default)]
pub struct View {
    pub session: Option<Live>,
    pub failure: Option<Refusal>,
    pub report: Report,
}

#[derive(Clone)]
pub struct Live {
    pub mux: Arc<Mux>,
    pub carrier: Carrier,
    pub peer: String,
}

/// What one session has heard.
#[derive(Clone, Default)]
pub struct Report {
    pub welcome: Option<Welcome>,
    pub answers: ByWish<(Wish, Answer)>,
    pub drops: ByWish<Drops>,
    /// At some time, all its wishes had an answer.
    pub is_settled: bool,
    /// Another edge takes the new sessions.
    pub is_replaced: bool,
}

impl Board {
    pub fn new(key: ApiKey, settings: Settings) -> Self {
        let views = vec![View::default(); key.addresses.len()];
        Self {
            key,
            settings,
            budget: Arc::default(),
            outgoing: watch::Sender::default(),
            state: watch::Sender::default(),
            drain: watch::Sender::default(),
            inner: Mutex::new(Inner {
                wishes: None,
                views,
            }),
        }
    }

    pub fn set_wishes(&self, wishes: &Arc<Wishes>) {
        let mut inner = lock(&self.inner);
        if !inner
            .wishes
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(it, wishes))
        {
            inner.wishes = Some(wishes.clone());
            self.publish(&inner);
        }
    }

    pub fn set_view(&self, position: usize, view: View) {
        let mut inner = lock(&self.inner);
        inner.views[position] = view;
        self.publish(&inner);
    }

    /// Whether a gateway may send a stream for the wish with this key.
    pub fn serves(&self, key: &str) -> bool {
        (self.outgoing.borrow().as_ref())
            .is_some_and(|it| it.items.get(key).is_some_and(|it| it.serve.is_some()))
    }

    /// An address that has yet to answer or fail holds it back, so that a rollout waits for every node.
    pub fn is_settled(&self) -> bool {
        let views = &lock(&self.inner).views;
        let is_settled = |it: &View| it.session.is_some() && it.report.is_settled;
        views.iter().any(is_settled)
            && views
                .iter()
                .all(|it| is_settled(it) || it.failure.is_some())
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        let inner = lock(&self.inner);
        let sessions = inner.views.iter().filter_map(|view| {
            let (live, welcome) = view.session.as_ref().zip(view.report.welcome.as_ref())?;
            Some(SessionStatus {
                account: welcome.account.clone(),
                key: welcome.key.clone(),
                connector: self.settings.name.to_string(),
                peer: live.peer.clone(),
                carrier: live.carrier.to_string(),
                is_draining: self.drain.borrow().is_some(),
                ..live.mux.status()
            })
        });
        sessions.collect()
    }

    fn publish(&self, inner: &Inner) {
        let state = merge(inner, &self.state.borrow());
        if let Some(wishes) = &inner.wishes {
            let mut wishes = Wishes::clone(wishes);
            wishes.memories.extend(state.memories.clone());
            if self.outgoing.borrow().as_deref() != Some(&wishes) {
                self.outgoing.send_replace(Some(Arc::new(wishes)));
            }
        }
        // Also when it is the same, since `is_settled` may have changed.
        self.state.send_replace(Arc::new(state));
    }
}

fn merge(Inner { wishes, views }: &Inner, old: &LinkState) -> LinkState {
    let live = || {
        views
            .iter()
            .filter(|it| it.session.is_some())
            .map(|it| &it.report)
    };
    let offers = live()
        .find_map(|it| it.welcome.as_ref())
        .map(|it| it.offers.iter().map(|it| (**it).clone()).collect());
    let failures = views
        .iter()
        .filter(|_| live().next().is_none())
        .filter_map(|it| it.failure.as_ref());
    let mut state = LinkState {
        offers: offers.or(old.offers.clone()),
        // What a gateway has said tells more than that another is out of reach.
        failure: failures
            .min_by_key(|it| Reason::named(&it.reason) == Some(Reason::GatewayUnreachable))
            .cloned(),
        ..LinkState::default()
    };
    for (key, wish) in wishes.iter().flat_map(|it| &it.items) {
        let all = || live().map(|it| it.answers.get(key).filter(|it| it.0 == *wish));
        let best = all()
            .flatten()
            .min_by_key(|(_, it)| (it.served_as.is_none(), !it.is_held, it.refusal.is_none()));
        // Another node may yet say that it serves it.
        let best = best.filter(|(_, it)| it.served_as.is_some() || all().all(|it| it.is_some()));
        let port = best.map_or(old.ports.get(key).copied(), |(_, it)| it.port);
        state.ports.extend(port.map(|it| (key.clone(), it)));
        let memory = best
            .filter(|(_, it)| it.is_held || it.port.is_some())
            .map(|(_, it)| Memory {
                port: it.port.map(|it| it.port()),
                is_adopted: it.is_adopted,
            });
        let memory = memory
            .or(old.memories.get(key).copied())
            .filter(|it| *it != Memory::default());
        state.memories.extend(memory.map(|it| (key.clone(), it)));
        state
            .answers
            .extend(best.map(|it| (key.clone(), it.clone())));
        for (reason, count) in live().filter_map(|it| it.drops.get(key)).flatten() {
            let sum = state
                .drops
                .entry(key.clone())
                .or_default()
                .entry(reason.clone())
                .or_default();
            *sum = sum.saturating_add(*count);
        }
    }
    state
}
