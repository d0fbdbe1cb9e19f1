//! The order in which addresses are tried for an object that names none.
//!
//! Those that no other namespace uses come first. A node's primary address comes after all others.

use std::net::IpAddr;

use smartnat_api::pool::AddressBlock;
use smartnat_api::status::Reason;

use super::{NamedPool, Pools, Use};
use crate::compile::Problem;

/// Where to look for a free port.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    /// An address that a node holds.
    Held(IpAddr, NamedPool<'a>),
    /// The addresses of an announcing pool that only this namespace uses.
    Own(NamedPool<'a>, &'a str),
    /// Those that nothing uses. There may be too many to list.
    Unused(NamedPool<'a>),
    /// Any address of an announcing pool.
    Announced(NamedPool<'a>),
}

impl<'a> Candidate<'a> {
    pub fn pool(self) -> NamedPool<'a> {
        let (Self::Held(_, pool) | Self::Own(pool, _) | Self::Unused(pool) | Self::Announced(pool)) =
            self;
        pool
    }
}

impl<'a> Pools<'a> {
    /// The addresses to allocate on, in order of preference. An empty list is an error. A pool with
    /// `autoAssign: false` counts only if `name` names it.
    pub fn candidates(
        &self,
        field: &str,
        namespace: &str,
        name: Option<&str>,
    ) -> Result<Vec<Candidate<'a>>, Problem> {
        let is_wanted = |it: &NamedPool| name.map_or(it.spec.auto_assigns, |name| name == it.name);
        let pools: Vec<_> = self.granted_to(namespace).filter(is_wanted).collect();
        let held = (self.held.iter()).filter(|it| self.announcers.of(it.1).is_none());
        let held = held.filter_map(|&(_, address)| {
            let mut plain = pools.iter().filter(|pool| !pool.spec.announces());
            let pool = plain.find(|pool| pool.spec.contains(address))?;
            Some(Candidate::Held(address, *pool))
        });
        let announced = pools.iter().filter(|it| self.announcers.has_nodes(it.name));
        let announced = announced.flat_map(|&pool| {
            let own = self.occupancy.own_of(namespace);
            let own = own.map(|(namespace, _)| Candidate::Own(pool, namespace));
            let mut unshared = Vec::from_iter(own.into_iter().chain([Candidate::Unused(pool)]));
            unshared.sort_by_cached_key(|it| self.addresses(*it, None).next());
            unshared.into_iter().chain([Candidate::Announced(pool)])
        });
        let mut all: Vec<_> = held.chain(announced).collect();
        if all.is_empty() {
            return Err(self.why_no_candidate(field, namespace, name, &pools));
        }
        all.sort_by_cached_key(|it| {
            let (is_primary, used) = self.rank(*it, namespace);
            (is_primary, used == Use::Shared)
        });
        Ok(all)
    }

    /// Whether it is a node's primary address, and who uses it.
    pub fn rank(&self, candidate: Candidate, namespace: &str) -> (bool, Use) {
        match candidate {
            Candidate::Held(address, _) => (
                self.held.contains(&(true, address)),
                self.occupancy.use_of(address, namespace),
            ),
            Candidate::Own(..) => (false, Use::Own),
            Candidate::Unused(_) => (false, Use::Unused),
            Candidate::Announced(_) => (false, Use::Shared),
        }
    }

    /// The addresses of a candidate in ascending order, from `start` on.
    pub fn addresses(
        &self,
        candidate: Candidate<'a>,
        start: Option<IpAddr>,
    ) -> impl Iterator<Item = IpAddr> {
        let (held, mut blocks) = match candidate {
            Candidate::Held(address, _) => (Some(address), Vec::new()),
            _ => (None, candidate.pool().spec.addresses.to_vec()),
        };
        blocks.sort_unstable_by_key(|it| it.first());
        let floating = (blocks.into_iter()).flat_map(move |it| self.in_block(candidate, it, start));
        (held.into_iter()).chain(
            floating.filter(|it| {
                !self.announcers.refuses(*it) && !self.snapshot.contested.contains(it)
            }),
        )
    }

    fn in_block(
        &self,
        candidate: Candidate<'a>,
        block: AddressBlock,
        start: Option<IpAddr>,
    ) -> Box<dyn Iterator<Item = IpAddr> + '_> {
        match candidate {
            Candidate::Own(_, namespace) => {
                let first = start.map_or(block.first(), |it| it.max(block.first()));
                let own = self.occupancy.own_of(namespace).into_iter();
                let own = own.flat_map(move |(_, all)| all.range(first..)).copied();
                let own = own.take_while(move |it| block.contains(*it));
                Box::new(own.filter(|it| self.announcers.of(*it).is_some()))
            }
            Candidate::Unused(_) => {
                let in_use = |address| self.occupancy.end_of_run(address);
                Box::new(self.announcers.usable(block, start, in_use))
            }
            _ => Box::new(self.announcers.usable(block, start, |_| None)),
        }
    }

    /// `pools` are those that the object may be placed in.
    fn why_no_candidate(
        &self,
        field: &str,
        namespace: &str,
        name: Option<&str>,
        pools: &[NamedPool],
    ) -> Problem {
        let (reason, why) = if let Some(pool) = pools.iter().find(|it| it.spec.announces()) {
            let why = (self.snapshot).why_no_node(pool.name, &pool.spec.announcement);
            (Reason::NoEligibleNode, why)
        } else if let Some(pool) = pools.first() {
            let why = format!(
                "no NAT node holds an address of AddressPool {}; add one to an interface that an \
                 agent's --interfaces matches",
                pool.name
            );
            (Reason::AddressNotOnAnyNode, why)
        } else if let (None, Some(manual)) = (name, self.granted_to(namespace).next()) {
            let why = format!(
                "every AddressPool that is granted to {} has autoAssign: false; \
                 name one, such as {}, or ask for one of its addresses",
                smartnat_api::tunnel_account::describe(namespace),
                manual.name
            );
            (Reason::AddressNotAllowed, why)
        } else {
            return self.none_granted(field, namespace, name);
        };
        Problem::new(reason, format!("{field}: {why}"))
    }
}
