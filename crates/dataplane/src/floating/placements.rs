//! Keeps each floating address's placement, also through a network manager's reload.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use smartnat_core::floating::{Floating, FloatingPool, Method, Obstacle, Placement};

use crate::address_grace::GRACE;
use crate::host::{Host, Placer};
use crate::options::Options;

#[derive(Default)]
pub struct Placements {
    pub current: BTreeMap<IpAddr, Result<Placement, Obstacle>>,
    /// For those of `current` that have an interface.
    found: BTreeMap<IpAddr, Found>,
}

/// When the node's addresses and routes last led to a placement, and for what kind of pool.
struct Found {
    at: Instant,
    method: Method,
    interfaces: Option<String>,
}

impl Placements {
    pub fn update(&mut self, host: &Host, options: &Options, floating: &Floating) -> Result<()> {
        let (mut new, now) = (Self::default(), Instant::now());
        for pool in floating.pools.values() {
            let placer = Placer::new(host, options, floating, pool)
                .context("cannot look up the routes to the BGP peers and the Internet")?;
            for &address in pool.addresses.iter().chain(&pool.sources) {
                // Pools may share a source address, and the first that can place it does.
                if new.found.contains_key(&address) {
                    continue;
                }
                let fresh = placer.place(address);
                let (placement, at) = match self.in_grace(host, pool, address, &fresh) {
                    Some((kept, at)) => (Ok(kept), at),
                    None => (fresh, now),
                };
                if placement.is_ok() {
                    let found = Found {
                        at,
                        method: pool.method,
                        interfaces: pool.interfaces.clone(),
                    };
                    new.found.insert(address, found);
                }
                new.current.insert(address, placement);
            }
        }
        *self = new;
        Ok(())
    }

    pub fn ifindexes(&self) -> BTreeMap<IpAddr, u32> {
        let placed = self.current.iter();
        (placed.filter_map(|(address, it)| Some((*address, it.as_ref().ok()?.ifindex)))).collect()
    }

    /// The last placement, if its interface has only just lost the subnet or the route that led to it.
    fn in_grace(
        &self,
        host: &Host,
        pool: &FloatingPool,
        address: IpAddr,
        fresh: &Result<Placement, Obstacle>,
    ) -> Option<(Placement, Instant)> {
        let last = self.current.get(&address)?.as_ref().ok()?;
        let found = self.found.get(&address)?;
        let link = host.links.get(&last.ifindex)?;
        let is_worse = match fresh {
            Ok(fresh) => last.is_on_link && !fresh.is_on_link,
            Err(obstacle) => matches!(obstacle, Obstacle::NoInterface(_)),
        };
        let stands = found.at.elapsed() < GRACE
            && (found.method, &found.interfaces) == (pool.method, &pool.interfaces)
            && link.name == last.interface
            && link.controller.is_none();
        let kept = || Placement {
            has_carrier: link.is_running,
            ..last.clone()
        };
        (is_worse && stands).then(|| (kept(), found.at))
    }
}
