//! Joins the election to the BGP speaker: its sessions are the link of a BGP pool, and what the node
//! announces are its routes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smartnat_core::floating::{BgpPeer, Floating, FloatingPool};
use smartnat_core::ownership::BgpSession;
use tokio::sync::watch;

use crate::bgp::Desired;
use crate::election::Election;
use crate::election::targets::{Link, Targets};

pub struct Routers {
    pub desired: watch::Sender<Option<Arc<Desired>>>,
    pub sessions: watch::Receiver<BTreeMap<String, BgpSession>>,
    /// The last agent left routes whose traffic the programs still forward.
    pub has_forwarded: bool,
    restart_time: Duration,
    /// Until when the routers keep what the last agent announced.
    inherited_until: Instant,
    /// When each session was last seen established.
    established_at: BTreeMap<String, Instant>,
    /// The link of each session at the last review. The empty name stands for any that has no state.
    links: BTreeMap<String, Link>,
}

/// Routers keep a node's routes for as long as its peers leave it its addresses, if BGP can say that.
pub fn restart_seconds(takeover_after: Duration) -> u16 {
    const LONGEST: u64 = 4095;
    takeover_after.as_secs().min(LONGEST) as u16
}

impl Routers {
    /// `absence` is for how long no agent has run.
    pub fn new(
        sessions: watch::Receiver<BTreeMap<String, BgpSession>>,
        takeover_after: Duration,
        absence: Duration,
    ) -> Self {
        let restart_time = Duration::from_secs(restart_seconds(takeover_after).into());
        let mut routers = Self {
            desired: watch::Sender::new(None),
            sessions,
            has_forwarded: false,
            restart_time,
            inherited_until: Instant::now() + restart_time.saturating_sub(absence),
            established_at: BTreeMap::new(),
            links: BTreeMap::new(),
        };
        routers.review(Instant::now());
        routers
    }

    /// Returns whether a link has changed. Call it now and then, since the routers' patience ends.
    ///
    /// A session that is down has an unknown link while the router may be keeping its routes.
    pub fn review(&mut self, now: Instant) -> bool {
        let sessions = self.sessions.borrow_and_update();
        let kept_until = |until| {
            if now < until {
                Link::Unknown
            } else {
                Link::Down
            }
        };
        let mut links = BTreeMap::from([(String::new(), kept_until(self.inherited_until))]);
        self.established_at
            .retain(|name, _| sessions.contains_key(name));
        for (name, session) in sessions.iter() {
            let link = if session.session == BgpSession::ESTABLISHED {
                self.established_at.insert(name.clone(), now);
                Link::Up
            } else if session.is_withdrawn {
                Link::Down
            } else {
                let last = self.established_at.get(name);
                kept_until(last.map_or(self.inherited_until, |at| *at + self.restart_time))
            };
            links.insert(name.clone(), link);
        }
        std::mem::replace(&mut self.links, links) != self.links
    }

    /// The link of a session that this agent has not opened.
    pub fn inherited_link(&self) -> Link {
        self.links.get("").copied().unwrap_or(Link::Down)
    }

    pub fn link(&self, floating: &Floating, pool: &FloatingPool) -> Link {
        let peers = floating.bgp_peers.iter();
        let used = peers.filter(|it| pool.bgp.peers.is_empty() || pool.bgp.peers.contains(it.0));
        let link = |(name, peer): (&String, &BgpPeer)| match self
            .links
            .get(name)
            .copied()
            .unwrap_or(self.inherited_link())
        {
            Link::Unknown if !peer.has_graceful_restart => Link::Down,
            link => link,
        };
        used.map(link).max().unwrap_or(Link::Down)
    }

    pub fn publish(&self, floating: &Floating, targets: &Targets, election: &Election) {
        let routed = targets
            .iter()
            .filter(|(it, target)| target.goes_by_bgp() && election.holds(**it));
        let routes = routed.filter_map(|(address, target)| {
            Some((*address, floating.pools.get(&*target.pool)?.bgp.clone()))
        });
        let desired = Desired {
            peers: floating.bgp_peers.clone(),
            routes: routes.collect(),
            has_forwarded: self.has_forwarded,
        };
        self.desired.send_if_modified(|old| {
            let is_same =
                |it: &Arc<Desired>| (&it.peers, &it.routes) == (&desired.peers, &desired.routes);
            let differs = !old.as_ref().is_some_and(is_same);
            if differs {
                *old = Some(Arc::new(desired));
            }
            differs
        });
    }
}
