//! The status of a BGPPeer.

use smartnat_api::bgp_peer::PeerNode;

use super::shorten;
use crate::floating::Method;
use crate::index::Index;
use crate::ownership::BgpSession;
use crate::status::condition::{ESTABLISHED, Observation};
use crate::status::details::list_briefly;

const UNUSED: &str = "no pool with announce: BGP selects this node; create one";

impl Index {
    /// This node's entry is the stored one until its speaker has started.
    pub(in crate::status) fn sessions(&self, peer: &str) -> Vec<PeerNode> {
        let planned = &self.compiled.plan.floating;
        let is_selected = planned.bgp_peers.contains_key(peer);
        let is_used = planned.pools.values().any(|it| it.method == Method::Bgp);
        let unused = BgpSession {
            session: "Idle".into(),
            last_error: Some(UNUSED.into()),
            ..BgpSession::default()
        };
        let session = (self.floating.ownership.as_ref()).and_then(|it| it.bgp.get(peer));
        let session = session.or((!is_used).then_some(&unused));
        let own = session.filter(|_| is_selected).map(|it| PeerNode {
            name: self.node_name.clone(),
            session: it.session.clone(),
            bfd: it.bfd.clone().unwrap_or_default(),
            prefixes: it.prefixes,
            last_error: shorten(it.last_error.as_deref().unwrap_or_default()),
        });
        let is_pending = is_selected && own.is_none();
        let stored = self.floating.stored_peers.get(peer).into_iter().flatten();
        let kept = stored.filter(|it| {
            self.is_other_announcer(&it.name) || (is_pending && self.is_local(&it.name))
        });
        let mut entries: Vec<_> = kept.cloned().chain(own).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries
    }

    pub(in crate::status) fn session_condition(
        &self,
        peer: &str,
    ) -> (&'static str, Option<Observation<String>>) {
        let entries = self.sessions(peer);
        let mut down = (entries.iter()).filter(|it| it.session != BgpSession::ESTABLISHED);
        let verdict = match down.clone().find(|it| !it.last_error.is_empty()) {
            Some(it) => {
                let message = format!(
                    "on {}, the session is {}: {}",
                    it.name, it.session, it.last_error
                );
                Observation::no("SessionDown", message)
            }
            None if down.next().is_some() => Observation::pending("a node is connecting"),
            None if entries.is_empty() => Observation::pending(
                "no node reports a session; check that nodeSelectors selects one",
            ),
            None => {
                let names = list_briefly(entries.iter().map(|it| &it.name), 4);
                Observation::yes(ESTABLISHED, format!("has a session with {names}"))
            }
        };
        (ESTABLISHED, Some(verdict))
    }
}
