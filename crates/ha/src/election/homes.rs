//! Picks the source addresses that this node opens its flows from: its *homes*.
//!
//! No two nodes share one, so their source ports cannot collide.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_core::floating::Method;

use super::Election;
use super::targets::{Target, Targets};
use super::view::{View, rank, weight};

impl Election {
    /// The source address for new flows to this public address, announced or not.
    pub fn home_for(&self, target: &Target) -> Option<IpAddr> {
        (self.homes.iter().copied()).find(|home| target.sources.contains(home))
    }

    pub(super) fn choose_homes(&mut self, targets: &Targets, view: &View, is_settled: bool) {
        let kept = self.homes.iter().copied().filter(|&home| {
            let target = targets.get(&home).filter(|it| it.is_source);
            target
                .is_some_and(|it| self.is_usable(home, view) && !self.must_move_out(home, it, view))
        });
        self.homes = kept.collect();
        if !is_settled {
            return;
        }
        let mut tried = BTreeSet::new();
        for target in targets.values() {
            if !tried.insert(std::sync::Arc::as_ptr(&target.sources))
                || self.home_for(target).is_some()
            {
                continue;
            }
            let is_free =
                |it: IpAddr| target.method == Method::Hook || view.homed_at(it).count() == 0;
            let free = target
                .sources
                .iter()
                .copied()
                .filter(|&it| self.is_usable(it, view) && is_free(it));
            // A dead peer's address is taken last, since the peer may come back for it.
            let best = free.max_by_key(|&it| (!view.was_home(it), weight(it, &self.name)));
            self.homes.extend(best);
        }
    }

    fn is_usable(&self, source: IpAddr, view: &View) -> bool {
        // After a reboot, the host that answers for the old home is the peer that has adopted it.
        let may_be_a_peers = view.has_unknown_peer || view.highest_term(source) != 0;
        self.candidacies.get(&source).is_some_and(|it| {
            it.placement.is_some() && (it.is_held() || it.probe.rival.is_none() || may_be_a_peers)
        })
    }

    /// Of two nodes with one home, the one that announces it stays.
    fn must_move_out(&self, home: IpAddr, target: &Target, view: &View) -> bool {
        let own = self.candidacies.get(&home).and_then(|it| it.advert.claim);
        let own = rank(home, &self.name, own.unwrap_or_default());
        target.method != Method::Hook
            && view.homed_at(home).any(|peer| {
                let claim = peer.advert(home).claim.unwrap_or_default();
                !view.is_up(&peer.member.name) && own.0 == 0
                    || rank(home, &peer.member.name, claim) > own
            })
    }
}
