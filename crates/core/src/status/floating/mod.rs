//! The status of announcing pools and BGPPeers, and whether each floating address is announced.
//!
//! A node turns its [`Ownership`] into its own entry. Everything else is derived from the entries, so
//! a controller, which takes no part in the election, comes to the same result as an agent.

mod conditions;
mod entry;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::Details;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::pool::{PoolDetails, PoolNode};
use smartnat_api::status::Reason;

use crate::compile::{AnnouncedPool, differing};
use crate::entries::{Availability, PoolView};
use crate::index::Index;
use crate::ownership::Ownership;

/// How many addresses of a pool its status lists with their owners.
const LISTED: usize = 128;

impl Index {
    pub fn set_ownership(&mut self, ownership: Arc<Ownership>) {
        self.floating.ownership = Some(ownership);
        self.floating.is_stale = true;
    }

    /// For an agent that reads files: statuses then have an entry for each of its peers too.
    pub fn speak_for_peers(&mut self) {
        self.floating.speaks_for_peers = true;
    }

    /// Takes the nodes' entries from the stored status of a pool, a BGPPeer or a Domain.
    pub fn set_entries(&mut self, id: &Id, stored: Option<&Details>) {
        let (floating, name) = (&mut self.floating, id.key.name.clone());
        match (id.kind, stored) {
            (_, Some(Details::AddressPool(it))) => {
                floating.stored_pools.insert(name, it.nodes.clone());
            }
            (_, Some(Details::BgpPeer(it))) => {
                floating.stored_peers.insert(name, it.nodes.clone());
            }
            (_, Some(Details::Domain(it))) => {
                self.edge
                    .stored_domains
                    .insert(id.key.clone(), it.nodes.clone());
                return;
            }
            (Kind::Domain, _) => return drop(self.edge.stored_domains.remove(&id.key)),
            (Kind::AddressPool, _) => drop(floating.stored_pools.remove(&name)),
            (Kind::BgpPeer, _) => drop(floating.stored_peers.remove(&name)),
            _ => return,
        }
        floating.is_stale = true;
    }

    /// Call after each compilation. Of the objects on a pool, it touches only those whose address
    /// has changed hands.
    pub(crate) fn derive_floating(&mut self) {
        if !std::mem::take(&mut self.floating.is_stale) {
            return;
        }
        let (mut pools, mut addresses) = (BTreeMap::new(), BTreeMap::new());
        for (name, pool) in &self.compiled.announcements.pools {
            let view = PoolView::new(pool, self.voices(name, pool));
            let all = pool.addresses.iter().chain(pool.refused.keys());
            addresses.extend(all.map(|&address| (address, view.availability(pool, address))));
            pools.insert(name.clone(), view);
        }
        let changed = differing(&self.floating.addresses, &addresses);
        self.touch_users(&changed.copied().collect());
        let in_use = addresses.iter();
        let in_use =
            in_use.filter(|it| matches!(it.1, Availability::Blocked(Reason::AddressInUse, _)));
        // It only steers later allocations, so it calls for no compilation.
        self.snapshot.contested = in_use.map(|(address, _)| *address).collect();
        (self.floating.pools, self.floating.addresses) = (pools, addresses);

        let kinds = [Kind::AddressPool, Kind::BgpPeer].into_iter();
        let ids = kinds.flat_map(|kind| self.snapshot.of_kind(kind));
        for id in ids.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.touch(id);
        }
    }

    /// Adds what an announcing pool has beyond its usage.
    pub(super) fn complete_pool(&self, name: &str, details: &mut PoolDetails) {
        let announcements = &self.compiled.announcements;
        let view = self.floating.pools.get(name);
        let voices = view.map_or(&[][..], |it| &it.entries);
        // A node takes its own entry out. Were the leader to, the two might disagree for a while.
        let others = (self.floating.stored_pools.get(name).into_iter().flatten())
            .filter(|it| self.is_other_announcer(&it.name))
            .filter(|it| voices.iter().all(|voice| voice.name != it.name));
        details.nodes = voices.iter().chain(others).cloned().collect();
        details.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some((pool, view)) = announcements.pools.get(name).zip(view) {
            details.addresses = pool.addresses.iter().take(LISTED).copied().collect();
            details.used_addresses = Some(pool.addresses.len());
            let owners = (details.addresses.iter())
                .filter_map(|it| view.owners(*it, announcements.external.get(it).copied()));
            details.owners = owners.collect();
        }
    }

    fn is_other_announcer(&self, node: &str) -> bool {
        !self.is_local(node) && (self.snapshot.nodes.get(node)).is_some_and(|it| it.can_announce)
    }

    /// The entries of the eligible nodes. This node's is the stored one until its election has caught up.
    fn voices(&self, name: &str, pool: &AnnouncedPool) -> Vec<PoolNode> {
        let stored = self.floating.stored_pools.get(name).into_iter().flatten();
        let mut entries: Vec<_> = (stored.filter(|it| pool.nodes.contains(&it.name)))
            .cloned()
            .collect();
        let ownership = self.floating.ownership.as_deref();
        let Some(ownership) = ownership.filter(|it| {
            let has_caught_up = match pool.addresses.is_empty() {
                true => it.local.synced || it.listen.is_some() || it.error.is_some(),
                false => (pool.addresses.iter()).any(|address| it.addresses.contains_key(address)),
            };
            has_caught_up && pool.nodes.contains(&self.node_name)
        }) else {
            return entries;
        };
        let view = self.floating.pools.get(name);
        let mut earlier = (view.into_iter().flat_map(|it| &it.entries)).chain(&entries);
        let earlier = earlier.find(|it| it.name == self.node_name);
        let own = self.own_pool_entry(name, pool, ownership, earlier);
        entries.retain(|it| it.name != own.name);
        entries.push(own);
        if self.floating.speaks_for_peers {
            entries.extend(
                ownership
                    .peers
                    .iter()
                    .map(|it| entry::of_peer(it, pool, ownership)),
            );
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        entries
    }

    /// Marks the objects that have a port on one of the addresses.
    pub(crate) fn touch_users(&mut self, addresses: &BTreeSet<IpAddr>) {
        let outcomes = self
            .compiled
            .outcomes
            .iter()
            .filter(|_| !addresses.is_empty());
        let users = outcomes.filter(|(_, it)| it.ports().any(|it| addresses.contains(&it.address)));
        for id in users.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            if id.kind == Kind::AddressPool {
                self.touch_hosting();
            }
            self.touch(id);
        }
    }
}

/// Bounds a text that comes from a peer, a router or a hook.
fn shorten(text: &str) -> String {
    const MAX_BYTES: usize = 512;
    text[..text.floor_char_boundary(MAX_BYTES)].to_owned()
}
