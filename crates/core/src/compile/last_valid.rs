//! What stays in force of an announcing pool or a BGPPeer after an edit has made it invalid.
//!
//! Its announcements go on as they were, which shows the network nothing new. A pool's grant goes on
//! only if the edit cannot have been meant to narrow it. Otherwise its ports are kept and closed, as
//! with any invalid pool. A process that starts later has no such memory, and announces nothing.

use jiff::Timestamp;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Spec;
use smartnat_api::pool::ExternalAddresses;
use smartnat_api::{bgp_peer, pool};

use super::Snapshot;

impl Snapshot {
    /// Call before each full compilation.
    pub(crate) fn remember_valid(&mut self) {
        let all = (self.of_kind(Kind::AddressPool)).chain(self.of_kind(Kind::BgpPeer));
        let kept = all.filter_map(|(id, _)| match self.in_force(id)? {
            Spec::AddressPool(pool) if !pool.announces() => None,
            spec => Some((id.clone(), spec.clone())),
        });
        self.last_valid = kept.collect();
    }

    /// Whether the object is invalid, and is announced by an earlier spec.
    pub(crate) fn is_held_over(&self, id: &Id) -> bool {
        self.last_valid.contains_key(id) && self.objects.get(id).is_some_and(|it| it.spec.is_err())
    }

    /// The spec by which a pool grants addresses.
    pub(crate) fn granting_pool(&self, id: &Id) -> Option<&pool::Spec> {
        let (object, Spec::AddressPool(spec)) = (self.objects.get(id)?, self.in_force(id)?) else {
            return None;
        };
        let is_same = || object.draft.as_ref().is_some_and(|it| it.grants_like(spec));
        (object.spec.is_ok() || is_same()).then_some(spec)
    }

    /// The oldest first.
    pub(super) fn announcing_pools(&self) -> impl Iterator<Item = (&str, &pool::Spec)> {
        self.pools_by_age().filter(|(_, spec)| spec.announces())
    }

    pub fn has_bgp_pool(&self) -> bool {
        (self.pools_by_age()).any(|(_, spec)| spec.announcement.method == pool::Announce::Bgp)
    }

    /// The oldest first.
    pub(super) fn pools_by_age(&self) -> impl Iterator<Item = (&str, &pool::Spec)> {
        self.by_age(Kind::AddressPool)
            .filter_map(|(name, spec)| match spec {
                Spec::AddressPool(spec) => Some((name, spec)),
                _ => None,
            })
    }

    /// The oldest first.
    pub(super) fn bgp_peers(&self) -> impl Iterator<Item = (&str, &bgp_peer::Spec)> {
        self.by_age(Kind::BgpPeer)
            .filter_map(|(name, spec)| match spec {
                Spec::BgpPeer(spec) => Some((name, spec)),
                _ => None,
            })
    }

    /// Of two pools, the first by name decides. What can be read of an invalid pool counts too, so
    /// that a mistake changes no address that DNS may follow.
    pub(super) fn external_addresses(&self) -> ExternalAddresses {
        let mut all = ExternalAddresses::new();
        for (id, object) in self.of_kind(Kind::AddressPool) {
            let spec = match (self.in_force(id), &object.draft) {
                (Some(Spec::AddressPool(spec)), _) => spec,
                (_, Some(draft)) => &draft.spec,
                _ => continue,
            };
            for (own, public) in &spec.external_addresses {
                if spec.contains(*own) {
                    all.entry(*own).or_insert(*public);
                }
            }
        }
        all
    }

    fn in_force(&self, id: &Id) -> Option<&Spec> {
        let current = self.objects.get(id)?.spec.as_ref().ok();
        current.or_else(|| self.last_valid.get(id))
    }

    fn by_age(&self, kind: Kind) -> impl Iterator<Item = (&str, &Spec)> {
        let mut all: Vec<_> = self.of_kind(kind).collect();
        all.sort_by_key(|(_, object)| object.created.unwrap_or(Timestamp::MAX));
        (all.into_iter()).filter_map(|(id, _)| Some((&*id.key.name, self.in_force(id)?)))
    }
}
