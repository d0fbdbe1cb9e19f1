//! Everything that `compile` reads, indexed the way it reads it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::node::ClusterNode;
use smartnat_api::object::{Object, Spec};
use smartnat_api::publication::Publication;
use smartnat_api::reservation::Reservation;
use smartnat_api::secret::SecretName;
use smartnat_api::selector::{self, Labels};
use smartnat_api::service::Service;
use smartnat_api::tunnel_binding::Binding;

use crate::edge::Table;
use crate::node::Node;
use crate::tunnel::Offer;

/// By binding: the site and the key of each session of this node that would serve it.
pub type LiveUsers = BTreeMap<Id, BTreeSet<(String, Arc<str>)>>;

#[derive(Debug, Default)]
pub struct Snapshot {
    pub objects: BTreeMap<Id, Object>,
    pub namespaces: HashMap<String, Labels>,
    /// The members of the cluster, by name.
    pub cluster_nodes: HashMap<String, ClusterNode>,
    /// The live NAT nodes, by name.
    pub nodes: BTreeMap<String, Node>,
    /// The one of `nodes` that the plan is for.
    pub local_node: Option<String>,
    /// Floating addresses that another host answers for. No new port is allocated on them.
    pub(crate) contested: BTreeSet<IpAddr>,
    /// The last valid spec of each announcing pool and BGPPeer that exists.
    pub(super) last_valid: BTreeMap<Id, Spec>,
    /// The edge's table as of the last compilation. Its hosts stay with their namespaces.
    pub(crate) last_table: Arc<Table>,
    /// From a host to its namespace, as the state folder has it. A cluster has no such record.
    pub recorded_hosts: BTreeMap<Arc<str>, Arc<str>>,
    /// An ACME server is about to call this node's edge on these.
    pub(crate) challenged_pools: BTreeSet<Arc<str>>,
    /// The edge's kinds that this process may not list. While there is one, the edge's ports are closed.
    pub unreadable_kinds: BTreeSet<&'static str>,
    pub(crate) live_users: LiveUsers,
    /// For a connector: the gateway's pools, the ports that it has reserved, by wish, and which
    /// TCPEndpoint had each alias in the last compilation.
    pub(crate) offers: Vec<(Id, Offer)>,
    pub(crate) granted_ports: HashMap<Arc<str>, u16>,
    pub(crate) aliases: HashMap<String, Id>,
    /// Also from the last compilation: the Secret that had each Tunnel's own key.
    pub(crate) own_keys: BTreeMap<Id, SecretName>,
    services: HashMap<Key, Service>,
    /// How many Services have each ClusterIP. Only files can give one to two.
    cluster_ips: HashMap<IpAddr, usize>,
    /// By Service, which need not exist. The backend cache holds a `Weak` to each, so that
    /// `Arc::make_mut` moves a changed list to a new address.
    endpoints: HashMap<Key, Arc<Slices>>,
    /// From a slice to its Service.
    owners: HashMap<Key, Arc<str>>,
    pub(crate) settings: Settings,
}

/// The flags that take part in decisions, and so must be the same in all processes.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Backends outside these are refused, unless it is empty.
    pub backend_cidrs: Vec<IpNet>,
    pub cluster_cidrs: Vec<IpNet>,
    pub require_pool: bool,
    pub max_ports: Option<usize>,
    /// These two are the defaults of a Mapping's fields.
    pub preserve_client_ip: bool,
    pub egress: bool,
    pub allow_external_upstreams: bool,
    pub require_domain: bool,
    /// The objects are published through a gateway.
    pub is_connector: bool,
    /// No API server gives all nodes the same records.
    pub is_from_files: bool,
    /// smartnat's own, which has the pools' certificates.
    pub namespace: String,
}

/// The EndpointSlices of one Service, each with its name.
pub type Slices = Vec<(Arc<str>, EndpointSlice)>;

impl Settings {
    /// The object's own `egress`, or else the agent's default.
    pub(super) fn wants_egress(&self, publication: &Publication) -> bool {
        publication.egress.unwrap_or(self.egress)
    }
}

impl Snapshot {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// A snapshot with the same nodes and settings, and no objects.
    pub fn emptied(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            local_node: self.local_node.clone(),
            contested: self.contested.clone(),
            last_valid: self.last_valid.clone(),
            last_table: self.last_table.clone(),
            challenged_pools: self.challenged_pools.clone(),
            live_users: self.live_users.clone(),
            offers: self.offers.clone(),
            granted_ports: self.granted_ports.clone(),
            aliases: self.aliases.clone(),
            own_keys: self.own_keys.clone(),
            ..Self::new(self.settings.clone())
        }
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Object)> {
        let from = self.objects.range(kind.id(Key::new("", ""))..);
        from.take_while(move |(id, _)| id.kind == kind)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        (self.of_kind(Kind::PortReservation)).filter_map(|(_, object)| object.reservation())
    }

    pub fn domain_reservations(&self) -> impl Iterator<Item = &DomainReservation> {
        (self.of_kind(Kind::DomainReservation)).filter_map(|(_, it)| it.domain_reservation())
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        (self.of_kind(Kind::TunnelBinding)).filter_map(|(_, it)| it.binding())
    }

    /// The namespace that has been serving a host.
    pub(super) fn last_holder(&self, host: &str) -> Option<&str> {
        let served = self.last_table.hosts.get(host).map(|it| &it.namespace);
        served
            .or_else(|| self.recorded_hosts.get(host))
            .map(|it| &**it)
    }

    /// Whether any pool has an edge, or may have one.
    pub fn has_edge_pool(&self) -> bool {
        self.of_kind(Kind::AddressPool).any(|(_, pool)| {
            matches!(&pool.spec, Ok(Spec::AddressPool(it)) if it.edge.is_some())
                || !pool.recorded.is_empty()
        })
    }

    /// Returns whether anything changed.
    pub fn set_own_namespace(&mut self, namespace: &str) -> bool {
        std::mem::replace(&mut self.settings.namespace, namespace.into()) != namespace
    }

    /// Whether `pool` is valid and lacks the address. A missing or invalid pool excludes nothing, so
    /// that it moves no object to another port.
    pub(super) fn pool_excludes(&self, pool: Option<&str>, address: IpAddr) -> bool {
        let pool =
            pool.and_then(|name| self.objects.get(&Kind::AddressPool.id(Key::new("", name))));
        matches!(pool.map(|it| &it.spec), Some(Ok(Spec::AddressPool(spec))) if !spec.contains(address))
    }

    pub(super) fn host_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let members = self.cluster_nodes.values().flat_map(|it| &it.addresses);
        let gateways = self.nodes.values().flat_map(|it| &it.primary_addresses);
        members.chain(gateways).copied()
    }

    /// The destinations that are known to be inside the cluster.
    pub(super) fn internal(&self) -> BTreeSet<IpNet> {
        let members = || self.cluster_nodes.values();
        let networks = members().flat_map(|node| &node.pod_cidrs);
        let networks = networks.chain(&self.settings.cluster_cidrs);
        let mut networks = IpNet::aggregate(&networks.copied().collect());
        networks.sort_unstable_by_key(IpNet::addr);
        let is_covered = |address: &IpAddr| {
            let after = networks.partition_point(|net| net.addr() <= *address);
            networks[..after]
                .last()
                .is_some_and(|net| net.contains(address))
        };
        let slices = self.endpoints.values().flat_map(|it| it.iter());
        let endpoints = slices.flat_map(|(_, slice)| &slice.endpoints);
        let hosts = (endpoints.map(|endpoint| &endpoint.address))
            .chain(self.cluster_ips.keys())
            .chain(members().flat_map(|node| &node.addresses))
            .filter(|address| !is_covered(address));
        (hosts
            .map(|address| IpNet::from(*address))
            .chain(networks.iter().copied()))
        .collect()
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) -> bool {
        replace(&mut self.namespaces, name, labels)
    }

    /// Adds a namespace with its default labels, since files need not define the ones they use.
    pub fn imply_namespace(&mut self, name: String) {
        (self.namespaces.entry(name)).or_insert_with_key(|name| selector::implied_labels(name));
    }

    /// Returns whether anything changed that a compilation would notice.
    pub fn set_cluster_node(&mut self, name: &str, node: Option<ClusterNode>) -> bool {
        fn networks(node: &ClusterNode) -> impl PartialEq {
            (&node.addresses, node.internal, &node.pod_cidrs)
        }
        let has_moved = self.cluster_nodes.get(name).map(networks) != node.as_ref().map(networks);
        let before = self.standing(name);
        replace(&mut self.cluster_nodes, name, node);
        has_moved || before != self.standing(name)
    }

    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key)
    }

    pub(super) fn cluster_ips_of(&self, service: &Key) -> &[IpAddr] {
        self.service(service).map_or(&[], |it| &it.cluster_ips)
    }

    pub fn service_keys(&self) -> impl Iterator<Item = &Key> {
        self.services.keys()
    }

    /// Returns whether anything changed.
    pub fn set_service(&mut self, key: Key, service: Option<Service>) -> bool {
        if self.services.get(&key) == service.as_ref() {
            return false;
        }
        let old = self.services.remove(&key);
        for address in old.iter().flat_map(|old| &old.cluster_ips) {
            match self.cluster_ips.get_mut(address) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.cluster_ips.remove(address)),
            }
        }
        if let Some(service) = service {
            for address in &service.cluster_ips {
                *self.cluster_ips.entry(*address).or_default() += 1;
            }
            self.services.insert(key, service);
        }
        true
    }

    pub fn is_cluster_ip(&self, address: IpAddr) -> bool {
        self.cluster_ips.contains_key(&address)
    }

    pub fn slice(&self, key: &Key) -> Option<&EndpointSlice> {
        let service = key.sibling(self.owners.get(key)?.clone());
        let mut slices = self.endpoints.get(&service)?.iter();
        slices.find_map(|(name, slice)| (*name == key.name).then_some(slice))
    }

    pub(super) fn slices_of(&self, service: &Key) -> Option<&Arc<Slices>> {
        self.endpoints.get(service)
    }

    pub fn slice_keys(&self) -> impl Iterator<Item = &Key> {
        self.owners.keys()
    }

    /// Returns whether anything changed.
    pub fn set_slice(&mut self, key: Key, slice: Option<EndpointSlice>) -> bool {
        if self.slice(&key) == slice.as_ref() {
            return false;
        }
        if let Some(service) = self.owners.remove(&key).map(|name| key.sibling(name))
            && let Some(slices) = self.endpoints.get_mut(&service)
        {
            Arc::make_mut(slices).retain(|(name, _)| *name != key.name);
            if slices.is_empty() {
                self.endpoints.remove(&service);
            }
        }
        if let Some(slice) = slice {
            let service = key.sibling(slice.service.clone());
            self.owners.insert(key.clone(), slice.service.clone());
            let slices = Arc::make_mut(self.endpoints.entry(service).or_default());
            // Most Services have one slice, and a plain push would make room for four.
            slices.reserve_exact(1);
            slices.push((key.name, slice));
        }
        true
    }
}

fn replace<T: PartialEq>(map: &mut HashMap<String, T>, name: &str, value: Option<T>) -> bool {
    let is_new = map.get(name) != value.as_ref();
    match value {
        Some(value) => map.insert(name.to_owned(), value),
        None => map.remove(name),
    };
    is_new
}
