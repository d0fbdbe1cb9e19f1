//! Places the Services that have the same sharing key on one address.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use smartnat_api::balancer::{self, Family};
use smartnat_api::foreign::Sharing;
use smartnat_api::kind::Id;
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

use super::{check_pool, own_addresses};
use crate::compile::Problem;
use crate::compile::balancer_ports::{check_in_pool, ports};
use crate::compile::intent::Intent;
use crate::compile::pools::NamedPool;
use crate::compile::port_allocator::{Claimant, PortAllocator};

/// How many namespaces that a Service does not name are tried for an address to share. Every
/// install of a chart may have the same key.
const MAX_UNNAMED_NAMESPACES: usize = 64;

/// The oldest Service on each address, by namespace.
type Group<'a> = BTreeMap<&'a str, BTreeMap<IpAddr, (&'a Id, &'a Sharing)>>;

/// By sharing key.
#[derive(Default)]
pub struct Groups<'a> {
    /// The addresses that are granted or offered. Only these count for another namespace.
    held: HashMap<&'a str, Group<'a>>,
    /// Also those that a Service only asks for or waits to adopt. The others of its key in its own
    /// namespace would else be placed apart from it for good.
    wanted: HashMap<&'a str, Group<'a>>,
}

impl<'a> Groups<'a> {
    pub fn new(intents: &[Intent<'a>], allocator: &PortAllocator) -> Self {
        let mut groups = Self::default();
        for intent in intents {
            if let Ok(Spec::Service(spec)) = &intent.object.spec
                && spec.placement.sharing.is_some()
            {
                for address in own_addresses(intent, allocator) {
                    insert(&mut groups.wanted, intent.id, spec, address);
                }
                for grant in intent.outcome.grants.iter().filter(|it| !it.is_suspended) {
                    insert(&mut groups.held, intent.id, spec, grant.port.address);
                }
            }
        }
        groups
    }

    /// For an address that is offered.
    pub fn add(&mut self, id: &'a Id, spec: &'a balancer::Spec, address: IpAddr) {
        insert(&mut self.held, id, spec, address);
        insert(&mut self.wanted, id, spec, address);
    }

    /// The address to share, or why the Service cannot. `None` if it is to be placed by itself.
    ///
    /// A key binds it to its own namespace, and to those that it names. It joins any other only if
    /// it fits there, so that no namespace can keep another out by using its key. With a `home`, only
    /// the addresses of that pool count.
    pub fn join(
        &self,
        claimant: Claimant,
        spec: &balancer::Spec,
        family: Family,
        home: Option<NamedPool>,
        allocator: &PortAllocator<'a>,
    ) -> Option<Result<IpAddr, Problem>> {
        let (sharing, own) = (spec.placement.sharing.as_ref()?, claimant.namespace);
        let [held, wanted] = [&self.held, &self.wanted].map(|it| it.get(&*sharing.key.wanted));
        let members = |namespace: &str| {
            let is_own = namespace == own;
            let group = if is_own { wanted } else { held };
            let all = group.and_then(|it| it.get(namespace)).into_iter().flatten();
            all.filter(move |(address, (_, theirs))| {
                Family::of(**address) == family
                    && home.is_none_or(|it| it.spec.contains(**address))
                    && (is_own || theirs.admits(own))
            })
        };
        let mut refusal = None;
        let named = sharing.namespaces.iter().map(String::as_str);
        for (&address, (other, _)) in [own].into_iter().chain(named).flat_map(members) {
            match check(claimant, spec, address, allocator) {
                Ok(()) => return Some(Ok(address)),
                Err(problem) => drop(refusal.get_or_insert((problem, address, other))),
            }
        }
        if let Some((mut problem, address, other)) = refusal {
            let origin = &sharing.key.origin;
            problem.message = format!(
                "{}: cannot share {address} with {other}: {}, or change the key {}",
                origin.path, problem.message, origin.value
            );
            return Some(Err(problem));
        }
        let unnamed = held?.keys().take(MAX_UNNAMED_NAMESPACES);
        let unnamed = unnamed.filter(|_| sharing.admits_all);
        let mut addresses = unnamed.flat_map(|it| members(it)).map(|it| *it.0);
        let fits = |address: &IpAddr| {
            let pool = allocator.pools.governing(own, *address);
            pool.is_some_and(|it| it.spec.auto_assigns || spec.pool().is_some() || home.is_some())
                && check(claimant, spec, *address, allocator).is_ok()
        };
        addresses.find(fits).map(Ok)
    }
}

fn insert<'a>(
    groups: &mut HashMap<&'a str, Group<'a>>,
    id: &'a Id,
    spec: &'a balancer::Spec,
    address: IpAddr,
) {
    if let Some(sharing) = &spec.placement.sharing {
        let group = groups.entry(&sharing.key.wanted).or_default();
        let addresses = group.entry(&id.key.namespace).or_default();
        addresses.entry(address).or_insert((id, sharing));
    }
}

fn check(
    claimant: Claimant,
    spec: &balancer::Spec,
    address: IpAddr,
    allocator: &PortAllocator,
) -> Result<(), Problem> {
    if (allocator.pools.occupancy).is_set_aside_for_another(address, claimant.namespace) {
        let message =
            "a Service of another namespace still shows it; wait until that one is served";
        return Err(Problem::new(Reason::PortConflict, message.to_owned()));
    }
    check_pool(spec, claimant.namespace, allocator)?;
    check_in_pool(spec, address, "the shared address", allocator.snapshot)?;
    ports(spec, address).try_for_each(|port| allocator.check(claimant, port.listener()))?;
    allocator.check_quota(claimant, address, spec.ports.len() as u64)
}
