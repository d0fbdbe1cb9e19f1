//! Turns each new set of inputs into a [`Routing`], compiling only the hosts that have changed.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use smartnat_api::secret::SecretName;
use smartnat_core::compile::differing;
use smartnat_core::edge::{self as table, EdgeFault, Target};
use smartnat_core::plan::ObjectRef;
use tokio::time::Instant;

use super::compile::{Faults, Parts};
use super::host::{Host, Route, Routing};
use super::memo::Memo;
use crate::inputs::Inputs;
use crate::observe::Registry;
use crate::remote::GatewaySlot;
use crate::upstream::{Pod, Service};

/// What the edge made of its inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub faults: BTreeMap<ObjectRef, EdgeFault>,
    /// When the certificate of each host expires, unless it is the self-signed one.
    pub expiries: BTreeMap<Arc<str>, Timestamp>,
}

pub struct Loader {
    inputs: Inputs,
    hosts: HashMap<Arc<str>, Compiled>,
    parts: Parts,
    /// Services that have a pod in common share its connections.
    pods: Memo<SocketAddr, Pod>,
}

struct Compiled {
    host: Arc<Host>,
    faults: Faults,
    secrets: Box<[SecretName]>,
}

impl Loader {
    pub fn new(stats: Arc<Registry>, gateway: GatewaySlot) -> anyhow::Result<Self> {
        Ok(Self {
            inputs: Inputs::default(),
            hosts: HashMap::default(),
            parts: Parts::new(stats, gateway)?,
            pods: Memo::default(),
        })
    }

    /// Calls `publish`, and then tells the requests of the hosts that were replaced.
    pub fn load(&mut self, inputs: &Inputs, publish: impl FnOnce(Routing)) -> Loaded {
        let mut replaced = Vec::new();
        let gone = (self.hosts).extract_if(|key, _| !inputs.table.hosts.contains_key(key));
        replaced.extend(gone.map(|(_, it)| it.host));
        for (key, spec) in &inputs.table.hosts {
            if self.is_current(key, spec, inputs) {
                continue;
            }
            let (host, faults) = self.parts.host(key, spec, inputs);
            set_pods_of(&host, &inputs.table, &mut self.pods);
            let compiled = Compiled {
                host: Arc::new(host),
                faults,
                secrets: spec.secrets().into_iter().collect(),
            };
            replaced.extend(self.hosts.insert(key.clone(), compiled).map(|it| it.host));
        }
        self.update_pods(&inputs.table);
        self.inputs = inputs.clone();
        publish(self.routing());
        replaced.into_iter().for_each(|host| host.replaced.raise());

        let mut loaded = Loaded::default();
        for (key, compiled) in &self.hosts {
            let certificate = compiled.host.certificate.as_ref();
            (loaded.expiries).extend(certificate.map(|it| (key.clone(), it.not_after)));
            for (object, fault) in &compiled.faults {
                // The same fault of an object is chosen each time, whatever the order of the hosts.
                let known = loaded.faults.entry(object.clone());
                let known = known.or_insert_with(|| fault.clone());
                if fault.message < known.message {
                    known.clone_from(fault);
                }
            }
        }
        loaded
    }

    pub fn routing(&self) -> Routing {
        let site = &self.inputs.table.site;
        let hosts = self.hosts.iter();
        let by_address = |ports: &[table::Port]| {
            ports
                .iter()
                .map(|it| (it.address, Arc::new(it.clone())))
                .collect()
        };
        Routing {
            hosts: hosts
                .map(|(key, it)| (key.clone(), it.host.clone()))
                .collect(),
            ports: by_address(&site.ports),
            udp_ports: by_address(&site.udp_ports),
            issued: self.inputs.issued.clone(),
            allows_external_upstreams: site.allows_external_upstreams,
            default_tls: self.parts.default_tls.clone(),
        }
    }

    /// Frees what nothing uses any more, idle connections to pods included.
    pub fn gc(&mut self, now: Instant) {
        self.parts.prune();
        self.pods.prune();
        self.pods.values().for_each(|pod| pod.gc(now));
        for service in self
            .parts
            .services
            .values()
            .filter(|it| !it.has_endpoints())
        {
            service.pods.load().iter().for_each(|pod| pod.gc(now));
        }
    }

    /// Gives the Services that are in use already their new pods.
    fn update_pods(&mut self, table: &table::Table) {
        let mut has_lost_all = false;
        for key in differing(&self.inputs.table.endpoints, &table.endpoints) {
            let service = self.parts.services.get(&Target::Service(key.clone()));
            match (service, table.endpoints.get(key)) {
                (Some(service), Some(addresses)) => set_pods(&service, addresses, &mut self.pods),
                (Some(_), None) => has_lost_all = true,
                (None, _) => {}
            }
        }
        // The table omits both a Service without pods and one that no route uses. Only those of current
        // hosts are emptied, so that a request which holds a replaced route still finds its pods.
        for compiled in self.hosts.values().filter(|_| has_lost_all) {
            set_pods_of(&compiled.host, table, &mut self.pods);
        }
    }

    fn is_current(&self, key: &str, spec: &Arc<table::Host>, new: &Inputs) -> bool {
        let old = &self.inputs;
        // Comparing two `Arc`s compares their addresses first.
        self.hosts.get(key).is_some_and(|known| {
            known.host.spec == *spec
                && old.issued.certificates.get(key) == new.issued.certificates.get(key)
                && (Arc::ptr_eq(&old.secrets, &new.secrets)
                    || (known.secrets.iter()).all(|it| old.secrets.get(it) == new.secrets.get(it)))
        })
    }
}

fn set_pods_of(host: &Host, table: &table::Table, pods: &mut Memo<SocketAddr, Pod>) {
    let services = host.routes.iter().flat_map(Route::services);
    for service in services.filter(|it| it.has_endpoints()) {
        let addresses = table.endpoints.get(&service.name);
        set_pods(service, addresses.map_or(&[], |it| it), pods);
    }
}

fn set_pods(service: &Service, addresses: &[SocketAddr], pods: &mut Memo<SocketAddr, Pod>) {
    if !service
        .pods
        .load()
        .iter()
        .map(|it| &it.address)
        .eq(addresses)
    {
        let pod = |address: &SocketAddr| pods.get_or_make(*address, || Pod::new(*address));
        (service.pods).store(Arc::new(addresses.iter().map(pod).collect()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn load(loader: &mut Loader, service: &str, pods: &[SocketAddr]) -> Arc<Host> {
        let host = json!({
            "namespace": "shop", "pools": ["public"], "mode": "Http", "certificate": "none",
            "hasDomain": false,
            "routes": [{
                "object": {"kind": "Tunnel", "namespace": "shop", "name": "app"},
                "matches": {"path": {"prefix": ""}}, "sources": "everyone", "options": {},
                "backends": [{"weight": 1, "target": {"service": service}, "transport": {}}],
            }],
        });
        let mut table = table::Table::default();
        (table.hosts).insert("app.test".into(), serde_json::from_value(host).unwrap());
        (table.endpoints).extend((!pods.is_empty()).then(|| (service.into(), pods.into())));
        let table = Arc::new(table);
        loader.load(
            &Inputs {
                table,
                ..Inputs::default()
            },
            drop,
        );
        loader.routing().hosts["app.test"].clone()
    }

    #[test]
    fn a_request_that_holds_a_replaced_route_still_finds_its_pods() {
        let pod = |host: &Host| {
            host.routes[0].backends[0]
                .service
                .peek(None)
                .map(|it| it.address)
        };
        let [a, b] = ["10.0.0.1:80", "10.0.0.2:80"].map(|it| it.parse().unwrap());
        let mut loader = Loader::new(Arc::default(), Arc::default()).unwrap();
        let old = load(&mut loader, "shop/old:80", &[a]);
        let new = load(&mut loader, "shop/new:80", &[b]);
        assert_eq!([pod(&old), pod(&new)], [Some(a), Some(b)]);
        load(&mut loader, "shop/new:80", &[]);
        assert_eq!(pod(&new), None);
    }
}
