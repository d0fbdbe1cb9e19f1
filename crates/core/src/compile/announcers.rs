//! Which pool announces an address, and which addresses must be left alone.
//!
//! Where two pools list one address, as a public or as a source address, the older pool has it. So a
//! new pool changes nothing that works.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::IpAddr;

use smartnat_api::pool::{self, AddressBlock, Announce};

use super::Snapshot;
use crate::floating::{MAX_SOURCES, Method};

pub struct Announcers<'a> {
    snapshot: &'a Snapshot,
    /// The oldest first.
    pub pools: Vec<Announcer<'a>>,
    /// The pools without `announce`, the oldest first.
    plain: Vec<(&'a str, &'a pool::Spec)>,
    holders: HashMap<IpAddr, Holder<'a>>,
}

pub struct Announcer<'a> {
    pub name: &'a str,
    pub spec: &'a pool::Spec,
    pub method: Method,
    pub nodes: BTreeSet<String>,
    pub sources: BTreeSet<IpAddr>,
    /// The first of its `sourceAddresses` that is left out.
    pub refused_source: Option<(IpAddr, Holder<'a>)>,
    /// The older pools without `announce` that overlap it. They keep what they list.
    pub yields_to: Vec<(&'a str, &'a pool::Spec)>,
}

/// What has an address already. Displays as the end of a sentence that starts with the address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder<'a> {
    Node(&'a str),
    /// Only the Node's status has it, and not as its first InternalIP.
    ListedNode(&'a str),
    Service,
    Source(&'a str),
    Public(&'a str),
}

impl<'a> Announcers<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all = Self {
            snapshot,
            pools: Vec::new(),
            plain: Vec::new(),
            holders: HashMap::new(),
        };
        for (name, spec) in snapshot.pools_by_age() {
            if all.pools.is_empty() && spec.announces() {
                all.note_nodes();
            }
            all.add(name, spec);
        }
        all
    }

    pub fn of(&self, address: IpAddr) -> Option<&Announcer<'a>> {
        let pool = self.pools.iter().find(|pool| pool.spec.contains(address))?;
        pool.end_of_yielded(address).is_none().then_some(pool)
    }

    /// Whether an announcing pool has the address and leaves it alone.
    pub fn refuses(&self, address: IpAddr) -> bool {
        self.holder(address).is_some()
    }

    /// Like [`AddressBlock::usable`], without what older plain pools list. Their blocks are skipped
    /// whole, since one may be too long to walk. So is each run of addresses whose end `skip` gives.
    pub fn usable(
        &self,
        block: AddressBlock,
        start: Option<IpAddr>,
        skip: impl Fn(IpAddr) -> Option<IpAddr>,
    ) -> impl Iterator<Item = IpAddr> {
        let mut rest = block.usable(start);
        std::iter::from_fn(move || {
            loop {
                let address = rest.next()?;
                let pool = self.pools.iter().find(|it| it.spec.contains(address));
                match skip(address).or_else(|| pool?.end_of_yielded(address)) {
                    None => return Some(address),
                    Some(end) if end > address => rest = block.usable(Some(end)),
                    Some(_) => {}
                }
            }
        })
    }

    pub fn has_nodes(&self, pool: &str) -> bool {
        (self.pools.iter()).any(|it| it.name == pool && !it.nodes.is_empty())
    }

    /// What keeps a public address from being allocated or announced.
    pub fn holder(&self, address: IpAddr) -> Option<Holder<'a>> {
        self.holder_under(self.of(address)?.method, address)
    }

    fn holder_under(&self, method: Method, address: IpAddr) -> Option<Holder<'a>> {
        match self.holders.get(&address) {
            _ if self.snapshot.is_cluster_ip(address) => Some(Holder::Service),
            // A cloud lists an address in the Node's status once a hook has moved it there.
            Some(Holder::ListedNode(_)) if method == Method::Hook => None,
            holder => holder.copied(),
        }
    }

    fn note_nodes(&mut self) {
        let snapshot = self.snapshot;
        let gateways = snapshot.nodes.iter();
        let gateways = gateways
            .flat_map(|(name, node)| node.addresses.iter().map(|it| (*it, Holder::Node(name))));
        let members = snapshot.cluster_nodes.iter().flat_map(|(name, node)| {
            (node.addresses.iter()).map(|it| match node.internal.contains(&Some(*it)) {
                true => (*it, Holder::Node(name)),
                false => (*it, Holder::ListedNode(name)),
            })
        });
        for (address, holder) in gateways.chain(members) {
            let known = self.holders.entry(address).or_insert(holder);
            *known = holder.min(*known);
        }
    }

    fn add(&mut self, name: &'a str, spec: &'a pool::Spec) {
        let method = match spec.announcement.method {
            Announce::None => return self.plain.push((name, spec)),
            Announce::Layer2 => Method::Layer2,
            Announce::Bgp => Method::Bgp,
            Announce::Hook => Method::Hook,
        };
        let (mut sources, mut refused_source) = (BTreeSet::new(), None);
        for address in listed_sources(spec) {
            let holder = match self.holder_under(method, address) {
                // Pools may share source addresses.
                Some(Holder::Source(_)) => None,
                None => self.of(address).map(|it| Holder::Public(it.name)),
                holder => holder,
            };
            match holder {
                Some(holder) => drop(refused_source.get_or_insert((address, holder))),
                None => {
                    sources.insert(address);
                    self.holders.insert(address, Holder::Source(name));
                }
            }
        }
        let is_shared = |block: &AddressBlock| spec.addresses.iter().any(|it| it.overlaps(*block));
        let older = self.plain.iter().copied();
        let older = older.filter(|(_, it)| it.addresses.iter().any(is_shared));
        self.pools.push(Announcer {
            yields_to: older.collect(),
            name,
            spec,
            method,
            nodes: self.snapshot.eligible_nodes(&spec.announcement),
            sources,
            refused_source,
        });
    }
}

impl Announcer<'_> {
    /// The last address of an older plain pool's block that has this one.
    fn end_of_yielded(&self, address: IpAddr) -> Option<IpAddr> {
        let mut blocks = self.yields_to.iter().flat_map(|it| it.1.addresses.iter());
        Some(blocks.find(|it| it.contains(address))?.last())
    }
}

impl fmt::Display for Holder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) | Self::ListedNode(name) => write!(f, "is an address of node {name}"),
            Self::Service => f.write_str("is the ClusterIP of a Service"),
            Self::Source(pool) => write!(f, "is a source address of AddressPool {pool}"),
            Self::Public(pool) => write!(f, "is an address of AddressPool {pool}"),
        }
    }
}

/// The first [`MAX_SOURCES`] of each family, in the order in which they are written.
fn listed_sources(spec: &pool::Spec) -> BTreeSet<IpAddr> {
    let of_family = |is_ipv4: bool| {
        let blocks = spec.announcement.source_addresses.iter();
        let blocks = blocks.filter(|it| it.first().is_ipv4() == is_ipv4);
        let mut sources = BTreeSet::new();
        for address in blocks.flat_map(|it| it.usable(None)) {
            sources.insert(address);
            if sources.len() == MAX_SOURCES {
                break;
            }
        }
        sources
    };
    &of_family(true) | &of_family(false)
}
