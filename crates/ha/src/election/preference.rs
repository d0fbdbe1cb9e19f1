//! The addresses that belong with a certain node, which takes them from any other.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smartnat_core::floating::Method;

use super::targets::Target;
use super::view::{View, rank};
use super::{Election, Input};

/// For each Hook pool: its first address, and the node that has the pool.
pub type HookPools = BTreeMap<u32, (IpAddr, Option<String>)>;

impl Election {
    /// One node has all of a Hook pool: the owner of the first of its addresses that has one.
    pub(super) fn hook_pools(&self, in_order: &[(&IpAddr, &Target)], view: &View) -> HookPools {
        let mut pools = HookPools::new();
        for &(&address, target) in in_order.iter().filter(|it| it.1.method == Method::Hook) {
            let (_, owner) = pools.entry(target.pool_id).or_insert((address, None));
            if owner.is_none() {
                *owner = self.owner(address, view);
            }
        }
        pools
    }

    /// All addresses of a Hook pool get its sum, since they go to one node.
    pub(super) fn note_missing_pods(&mut self, input: &Input) {
        let of = |address| input.missing_pods?.get(address).copied().or(Some(0));
        let mut sums = BTreeMap::<u32, u16>::new();
        for (address, target) in input
            .targets
            .iter()
            .filter(|it| it.1.method == Method::Hook)
        {
            let sum = sums.entry(target.pool_id).or_default();
            *sum = sum.saturating_add(of(address).unwrap_or(0));
        }
        for (address, target) in input.targets {
            let candidacy = self.candidacies.get_mut(address);
            if let Some(candidacy) = candidacy.filter(|it| it.placement.is_some()) {
                let sum = sums.get(&target.pool_id);
                candidacy.advert.missing_pods = of(address).map(|own| *sum.unwrap_or(&own));
            }
        }
    }

    /// The node whose home this is. While two think so, neither has a right to it.
    pub(super) fn home_node(&self, address: IpAddr, view: &View) -> Option<String> {
        let peers = view.homed_at(address).map(|it| &it.member.name);
        let mut all = peers.chain(self.homes.contains(&address).then_some(&self.name));
        all.next().filter(|_| all.next().is_none()).cloned()
    }

    /// The node with the strongest claim, unless it is leaving.
    fn owner(&self, address: IpAddr, view: &View) -> Option<String> {
        let own = self
            .candidacies
            .get(&address)
            .and_then(|it| it.advert.claim);
        let claims = view
            .claims(address)
            .map(|(peer, claim)| (&peer.member.name, claim));
        let all = claims.chain(own.map(|claim| (&self.name, claim)));
        let (node, claim) = all.max_by_key(|(node, claim)| rank(address, node, *claim))?;
        (!claim.is_leaving).then(|| node.clone())
    }
}
