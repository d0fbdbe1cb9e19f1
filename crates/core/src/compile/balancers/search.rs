//! Looks through the pools for an address that has a Service's ports free.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smartnat_api::balancer::{self, Family};
use smartnat_api::foreign::EXCLUSIVE_ANNOTATION;
use smartnat_api::status::{GrantedPort, Reason};

use super::exclusive;
use crate::compile::Problem;
use crate::compile::pools::{Candidate, NamedPool, Use};
use crate::compile::port_allocator::{Claimant, PortAllocator};
use crate::plan::Protocol;

const MAX_PORTS_NAMED: usize = 8;

type Port = (Protocol, u16);
/// A pool, the namespace if only its own addresses are searched, and a family.
type Scope<'a> = (&'a str, Option<&'a str>, Family);

#[derive(Default)]
pub struct Search<'a> {
    /// The addresses that only one namespace uses: those that it had, and those that it is given
    /// now. Each list ascends, which a single one would not.
    own: HashMap<Scope<'a>, [Vec<IpAddr>; 2]>,
    /// Positions in the lists of `own`.
    in_own: [Cursors<'a, usize>; 2],
    in_pool: Cursors<'a, Position>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Position {
    At(IpAddr),
    End,
}

/// Where the last search for some ports ended, so that the next one goes on from there. A thousand
/// new Services with one port would else take half a million tries.
struct Cursors<'a, P>(HashMap<(Scope<'a>, Vec<Port>), P>);

impl<'a> Search<'a> {
    /// With a `home`, only that pool is searched.
    pub fn find(
        &mut self,
        claimant: Claimant<'a>,
        spec: &balancer::Spec,
        family: Family,
        home: Option<NamedPool>,
        allocator: &PortAllocator<'a>,
    ) -> Result<IpAddr, Problem> {
        let field = match &spec.placement.pool {
            Some(pool) => &pool.origin.path,
            None if spec.has_class => "spec.loadBalancerClass",
            None => "spec.type",
        };
        let (pools, namespace) = (&allocator.pools, claimant.namespace);
        let home = home.map(|it| it.name);
        let mut candidates = pools.candidates(field, namespace, spec.pool().or(home))?;
        let is_announced = candidates.iter().any(|it| it.pool().spec.announces());
        let is_exclusive = exclusive::is_asked(claimant.id, allocator.snapshot);
        if is_exclusive {
            candidates.retain(|it| pools.rank(*it, namespace).1 == Use::Unused);
        } else if spec.prefers_unused() {
            candidates.sort_by_key(|it| {
                let (is_primary, used) = pools.rank(*it, namespace);
                (is_primary, used != Use::Unused)
            });
        }
        let ports = Vec::from_iter(spec.ports.iter().copied());
        let mut over_quota = None;
        for candidate in candidates {
            // Of a pool's addresses that no other namespace uses, the lowest is taken.
            let equal = match candidate {
                Candidate::Own(pool, _) => Some(Candidate::Unused(pool)),
                Candidate::Unused(pool) if !is_exclusive && !spec.prefers_unused() => {
                    Some(Candidate::Own(pool, namespace))
                }
                _ => None,
            };
            let fits = (equal.into_iter().chain([candidate]))
                .filter_map(|it| Some((self.first_fit(it, family, &ports, allocator)?, it)));
            let Some((address, candidate)) = fits.min_by_key(|(address, _)| *address) else {
                continue;
            };
            match allocator.check_quota(claimant, address, ports.len() as u64) {
                Ok(()) => {
                    if let Candidate::Unused(pool) = candidate {
                        let own = self.own.get_mut(&(pool.name, Some(namespace), family));
                        own.into_iter().for_each(|[_, given]| given.push(address));
                    }
                    return Ok(address);
                }
                Err(problem) => over_quota = Some(problem),
            }
        }
        Err(over_quota.unwrap_or_else(|| {
            let held = match is_announced {
                true => "",
                false => " and held by a NAT node",
            };
            let of = home.map_or(String::new(), |name| format!(" of AddressPool {name}"));
            let none = format!(
                "no {} address{of} that is granted to namespace {namespace}{held}",
                family.name()
            );
            exhausted(&none, &ports, is_exclusive)
        }))
    }

    fn first_fit(
        &mut self,
        candidate: Candidate<'a>,
        family: Family,
        ports: &[Port],
        allocator: &PortAllocator<'a>,
    ) -> Option<IpAddr> {
        let (pools, pool) = (&allocator.pools, candidate.pool().name);
        let lowest = match family {
            Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        let from = |start| {
            let addresses = pools.addresses(candidate, Some(start));
            addresses.take_while(|it| Family::of(*it) == family)
        };
        let fits = |address: IpAddr, ports: &[Port]| {
            let is_free = |&(protocol, port): &Port| {
                allocator.is_free(GrantedPort::new(address, protocol, port, port).listener())
            };
            !pools.occupancy.is_set_aside(address) && ports.iter().all(is_free)
        };
        match candidate {
            Candidate::Held(..) | Candidate::Unused(_) => from(lowest).find(|it| fits(*it, ports)),
            Candidate::Own(_, namespace) => {
                let scope = (pool, Some(namespace), family);
                let lists = self.own.entry(scope);
                let lists = lists.or_insert_with(|| [from(lowest).collect(), Vec::new()]);
                let is_own = |address| pools.occupancy.use_of(address, namespace) == Use::Own;
                let first = |(own, cursors): (&Vec<IpAddr>, &mut Cursors<'a, usize>)| {
                    let index = cursors.resume(scope, ports, 0, |ports, start| {
                        let unfit = own[start..].iter();
                        start + (unfit.take_while(|it| !is_own(**it) || !fits(**it, ports))).count()
                    });
                    own.get(index).copied()
                };
                lists.iter().zip(&mut self.in_own).filter_map(first).min()
            }
            Candidate::Announced(_) => {
                let scan = |ports: &[Port], start| {
                    let found = Position::address(start).into_iter().flat_map(from);
                    let mut found = found.filter(|it| fits(*it, ports));
                    found.next().map_or(Position::End, Position::At)
                };
                let (scope, first) = ((pool, None, family), Position::At(lowest));
                self.in_pool.resume(scope, ports, first, scan).address()
            }
        }
    }
}

impl Position {
    fn address(self) -> Option<IpAddr> {
        match self {
            Self::At(address) => Some(address),
            Self::End => None,
        }
    }
}

impl<'a, P: Copy + Ord> Cursors<'a, P> {
    /// `scan` gives the first position, from a start on, where some ports are free.
    fn resume(
        &mut self,
        scope: Scope<'a>,
        ports: &[Port],
        first: P,
        scan: impl Fn(&[Port], P) -> P,
    ) -> P {
        let mut advance = |ports: &[Port], start: P| {
            let cursor = self.0.entry((scope, ports.to_vec())).or_insert(start);
            *cursor = scan(ports, start.max(*cursor));
            *cursor
        };
        // Each port has a cursor too, since Services often have one in common and differ in another.
        let start = ports.iter().map(|port| advance(&[*port], first)).max();
        advance(ports, start.unwrap_or(first))
    }
}

impl<P> Default for Cursors<'_, P> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

fn exhausted(none: &str, ports: &[Port], is_exclusive: bool) -> Problem {
    let named = ports.iter().take(MAX_PORTS_NAMED);
    let named = Vec::from_iter(named.map(|(protocol, port)| format!("{port}/{protocol}")));
    let message = match is_exclusive {
        true => format!(
            "metadata.annotations.{EXCLUSIVE_ANNOTATION}: {none} is unused; remove the annotation, \
             or have an address added to a pool"
        ),
        false => format!(
            "spec.ports: {none} has [{}] free; change the ports, or have an address added to a pool",
            named.join(", ")
        ),
    };
    Problem::new(Reason::PoolExhausted, message)
}
