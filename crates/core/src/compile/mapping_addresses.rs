//! Finds the addresses of a Mapping that names a `pool`: one for each family of its Service.
//!
//! A new address is offered, and granted once `status.ports` or a reservation records it.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::net::{IpAddr, Ipv6Addr};

use smartnat_api::balancer::Family;
use smartnat_api::kind::Kind;
use smartnat_api::mapping;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

use super::backends::Target;
use super::intent::Intent;
use super::mapping_ports::Entry;
use super::mapping_room::Room;
use super::pools::Candidate;
use super::port_allocator::{Claimant, PortAllocator, size};
use super::{Problem, Snapshot};
use crate::plan::Listener;

const FIELD: &str = "spec.pool";

/// The families of a Service's ClusterIPs or, if it has none, of its endpoints.
#[derive(Debug, PartialEq, Eq)]
pub struct Families(Vec<Family>);

/// By pool, kind of candidate, namespace and ports: the address at which the last search ended. It
/// keeps the search for many new Mappings linear.
type Progress<'a> = HashMap<(&'a str, Discriminant<Candidate<'a>>, &'a str, Vec<Listener>), IpAddr>;

impl Families {
    pub fn of(snapshot: &Snapshot, service: &Key) -> Self {
        let cluster_ips = snapshot.cluster_ips_of(service);
        let slices = snapshot.slices_of(service);
        let slices = slices.filter(|_| cluster_ips.is_empty()).into_iter();
        let endpoints = slices
            .flat_map(|it| it.iter())
            .flat_map(|it| &it.1.endpoints);
        let addresses = cluster_ips.iter().chain(endpoints.map(|it| &it.address));
        let has = |family: &Family| addresses.clone().any(|it| Family::of(*it) == *family);
        Self([Family::V4, Family::V6].into_iter().filter(has).collect())
    }
}

/// Call after the claimed ports are granted, and before ports are allocated.
pub fn offer<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    let mut progress = Progress::new();
    for intent in intents {
        if let Some(Spec::Mapping(spec)) = intent.spec
            && let Some(pool) = &spec.pool
            && let Err(problem) = complete(intent, (spec, pool), allocator, &mut progress)
        {
            intent.outcome.report(problem);
        }
    }
}

/// The record of an address is its ports. So where an edit leaves none granted, one of the earlier
/// ports stays on record. Call after ports are allocated, so that it is in the way of none.
pub fn remember<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    for intent in intents {
        let claimant = intent.claimant(None);
        for &address in &intent.pool_addresses {
            if intent.outcome.ports().any(|it| it.address == address) {
                continue;
            }
            let mut earlier = (intent.object.recorded.iter()).filter(|it| it.address == address);
            if let Some(port) = earlier.find(|it| allocator.check(claimant, it.listener()).is_ok())
            {
                allocator.take(claimant, port.listener());
                intent.outcome.offers.push(*port);
            }
        }
    }
}

/// Offers an address for each family that has none.
fn complete<'a>(
    intent: &mut Intent<'a>,
    (spec, pool): (&'a mapping::Spec, &'a str),
    allocator: &mut PortAllocator<'a>,
    progress: &mut Progress<'a>,
) -> Result<(), Problem> {
    let (snapshot, claimant) = (allocator.snapshot, intent.claimant(None));
    let name = &spec.publication.service_name;
    let service = intent.id.key.sibling(name.clone());
    let Families(mut missing) = Families::of(snapshot, &service);
    let mut has_address = !intent.pool_addresses.is_empty();
    missing.retain(|family| (intent.pool_addresses.iter()).all(|it| Family::of(*it) != *family));
    if has_address && missing.is_empty() {
        return Ok(());
    }
    let candidates = (allocator.pools).candidates(FIELD, claimant.namespace, Some(pool))?;
    Target::find(snapshot, Kind::Mapping, service).usable()?;
    let Some(&first) = missing.first() else {
        let message = format!(
            "spec.serviceName: Service \"{name}\" has no ClusterIP and no endpoint, so the family \
             of its address is not known yet; give it endpoints"
        );
        return Err(Problem::absence(Reason::NoReadyEndpoints, message));
    };

    let entries = intent.entries(spec, snapshot);
    let mut refusal = None;
    for family in missing {
        match find(&candidates, family, &entries, claimant, allocator, progress) {
            Ok(Some(address)) => {
                for port in entries.iter().filter_map(|it| it.fixed(address)) {
                    allocator.take(claimant, port.listener());
                    intent.outcome.offers.push(port);
                    intent.outcome.is_waiting = true;
                }
                let allocated = entries.iter().filter(|it| it.is_allocatable());
                (intent.port_requests).extend(allocated.map(|it| it.request(address)));
                has_address = true;
            }
            // A dual-stack Service is served even if the pool has only one of its families.
            Ok(None) => {}
            Err(problem) => drop(refusal.get_or_insert(problem)),
        }
    }
    match refusal {
        Some(problem) => Err(problem),
        None if has_address => Ok(()),
        None => Err(Problem::new(
            Reason::PoolExhausted,
            format!(
                "{FIELD}: Service \"{name}\" needs an {} address, and AddressPool {pool} has none \
                 to give; name another pool",
                first.name()
            ),
        )),
    }
}

/// The first address with room for all entries. `None` if the pool has no address of the family.
///
/// A prefix may be too long to walk. The search ends at its first unused address, where any [`Room`] fits.
fn find<'a>(
    candidates: &[Candidate<'a>],
    family: Family,
    entries: &[Entry],
    claimant: Claimant<'a>,
    allocator: &PortAllocator<'a>,
    progress: &mut Progress<'a>,
) -> Result<Option<IpAddr>, Problem> {
    let fixed =
        |address| (entries.iter()).filter_map(move |it| Some(it.fixed(address)?.listener()));
    let allocated = entries.iter().filter(|it| it.is_allocatable()).count();
    let lowest: IpAddr = match family {
        Family::V4 => [0; 4].into(),
        Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
    };
    let mut refusal = None;
    for &candidate in candidates {
        let pool = candidate.pool();
        let room = Room::new(pool, entries, lowest);
        let ports = fixed(lowest).collect();
        let key = (
            pool.name,
            discriminant(&candidate),
            claimant.namespace,
            ports,
        );
        let mut unshared = lowest;
        let start = match !matches!(candidate, Candidate::Held(..)) && allocated == 0 {
            true => progress.entry(key).or_insert(lowest),
            false => &mut unshared,
        };
        let addresses = (allocator.pools).addresses(candidate, Some(*start));
        for address in addresses.take_while(|it| Family::of(*it) == family) {
            *start = address;
            // All candidates are of the one pool that the Mapping names.
            let room = room.as_ref().map_err(Problem::clone)?;
            if !allocator.pools.occupancy.is_set_aside(address)
                && fixed(address).all(|it| allocator.is_free(it))
                && room.is_free(address, allocator)
            {
                let count = fixed(address).map(size).sum::<u64>() + allocated as u64;
                allocator.check_quota(claimant, address, count)?;
                return Ok(Some(address));
            }
            refusal.get_or_insert_with(|| {
                let message = format!(
                    "{FIELD}: no {} address of AddressPool {} has all of spec.ports free; change \
                     the ports, or have an address added to the pool",
                    family.name(),
                    pool.name
                );
                Problem::new(Reason::PoolExhausted, message)
            });
        }
    }
    refusal.map_or(Ok(None), Err)
}
