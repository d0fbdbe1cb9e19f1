//! Everything that `compile` reads, indexed the way it reads it.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;

use super::backends::{self, Pool};
use super::node::Node;
use crate::api::endpoint_slice::EndpointSlice;
use crate::api::mapping::Mapping;
use crate::api::meta::Key;
use crate::api::service::Service;

#[derive(Debug, Default)]
pub struct Snapshot {
    pub mappings: BTreeMap<Key, Mapping>,
    /// The live NAT nodes, by name.
    pub nodes: BTreeMap<String, Node>,
    services: HashMap<Key, Service>,
    /// How many Services have each ClusterIP. Only files can give one to two.
    cluster_ips: HashMap<IpAddr, usize>,
    /// By Service, which need not exist.
    endpoints: HashMap<Key, Endpoints>,
    /// From a slice to its Service.
    owners: HashMap<Key, Arc<str>>,
    backend_cidrs: Vec<IpNet>,
}

#[derive(Debug, Default)]
struct Endpoints {
    slices: Vec<(Arc<str>, EndpointSlice)>,
    /// Derived from `slices` on first use. Successive plans share these, which makes them cheap
    /// to build, to keep and to compare.
    pools: OnceLock<Box<[Pool]>>,
}

impl Snapshot {
    /// Backends outside `backend_cidrs` are refused, unless it is empty.
    pub fn new(backend_cidrs: Vec<IpNet>) -> Self {
        Self {
            backend_cidrs,
            ..Self::default()
        }
    }

    /// A snapshot with the same nodes and settings, and no objects.
    pub fn emptied(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            ..Self::new(self.backend_cidrs.clone())
        }
    }

    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key)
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
        let mut slices = self.endpoints.get(&service)?.slices.iter();
        slices.find_map(|(name, slice)| (*name == key.name).then_some(slice))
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
            && let Some(endpoints) = self.endpoints.get_mut(&service)
        {
            endpoints.slices.retain(|(name, _)| *name != key.name);
            endpoints.pools.take();
            if endpoints.slices.is_empty() {
                self.endpoints.remove(&service);
            }
        }
        if let Some(slice) = slice {
            let service = key.sibling(slice.service.clone());
            self.owners.insert(key.clone(), slice.service.clone());
            let endpoints = self.endpoints.entry(service).or_default();
            // Most Services have one slice, and a plain push would make room for four.
            endpoints.slices.reserve_exact(1);
            endpoints.slices.push((key.name, slice));
            endpoints.pools.take();
        }
        true
    }

    pub(super) fn pools(&self, service: &Key) -> &[Pool] {
        self.endpoints.get(service).map_or(&[], |endpoints| {
            endpoints.pools.get_or_init(|| {
                let slices = endpoints.slices.iter().map(|(_, slice)| slice);
                backends::pools(slices, &self.backend_cidrs)
            })
        })
    }
}
