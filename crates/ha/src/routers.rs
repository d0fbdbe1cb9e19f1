//! Joins the election to the BGP speaker: its sessions are the link of a BGP pool, and what the node
//! announces are its routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smartnat_core::floating::{Floating, FloatingPool};
use smartnat_core::ownership::BgpSession;
use tokio::sync::watch;

use crate::bgp::Desired;
use crate::election::Election;
use crate::election::wanted::{Link, Wanted};

pub struct Routers {
    pub desired: watch::Sender<Option<Arc<Desired>>>,
    pub sessions: watch::Receiver<BTreeMap<String, BgpSession>>,
    /// The last agent left routes whose traffic the programs still forward.
    pub has_forwarded: bool,
    /// The sessions that have been established since this agent started.
    pub established: BTreeSet<String>,
}

impl Routers {
    pub fn note_sessions(&mut self) {
        let sessions = self.sessions.borrow_and_update();
        let up = sessions
            .iter()
            .filter(|(_, it)| it.session == BgpSession::ESTABLISHED);
        self.established.extend(up.map(|(name, _)| name.clone()));
        self.established.retain(|name| sessions.contains_key(name));
    }

    /// A session that this agent has not had yet is unknown: the router may be keeping its routes.
    pub fn link(&self, floating: &Floating, pool: &FloatingPool) -> Link {
        let sessions = self.sessions.borrow();
        let names = floating.bgp_peers.keys();
        let used = names.filter(|it| pool.bgp.peers.is_empty() || pool.bgp.peers.contains(*it));
        let link = |name: &String| match sessions.get(name) {
            Some(it) if it.session == BgpSession::ESTABLISHED => Link::Up,
            _ if self.established.contains(name) => Link::Down,
            _ => Link::Unknown,
        };
        used.map(link).max().unwrap_or(Link::Down)
    }

    pub fn publish(&self, floating: &Floating, wanted: &Wanted, election: &Election) {
        let routed = wanted
            .iter()
            .filter(|(it, want)| want.goes_by_bgp() && election.holds(**it));
        let routes = routed.filter_map(|(address, want)| {
            Some((*address, floating.pools.get(&*want.pool)?.bgp.clone()))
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
