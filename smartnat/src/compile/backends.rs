//! Which pods stand behind a port of a Service.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use super::plan::{Backends, Protocol};
use super::{Problem, Snapshot};
use crate::api::endpoint_slice::{EndpointSlice, Health};
use crate::api::meta::Key;
use crate::api::service::Service;
use crate::api::status::{GrantedPort, Reason};
use crate::api::values;

/// The endpoints of one address family behind one named port, from all slices of a Service.
#[derive(Debug)]
pub struct Pool {
    port_name: Box<str>,
    protocol: Protocol,
    is_ipv6: bool,
    backends: Arc<Backends>,
    /// The lowest address that was left out, and why.
    refused: Option<(IpAddr, &'static str)>,
}

/// The Service of one Mapping.
pub struct Target<'a> {
    key: Key,
    pub service: Option<&'a Service>,
    pools: &'a [Pool],
}

#[derive(Default)]
struct Members {
    ready: BTreeSet<SocketAddr>,
    terminating: BTreeSet<SocketAddr>,
    all: BTreeSet<SocketAddr>,
    refused: BTreeSet<(IpAddr, &'static str)>,
}

pub fn pools<'a>(slices: impl Iterator<Item = &'a EndpointSlice>, cidrs: &[IpNet]) -> Box<[Pool]> {
    let mut groups = BTreeMap::<_, Members>::new();
    for slice in slices {
        for port in &slice.ports {
            for endpoint in &slice.endpoints {
                let group = (&port.name, port.protocol, endpoint.address.is_ipv6());
                let members = groups.entry(group).or_default();
                if let Some(why) = refusal(endpoint.address, cidrs) {
                    members.refused.insert((endpoint.address, why));
                    continue;
                }
                let socket = SocketAddr::new(endpoint.address, port.port);
                members.all.insert(socket);
                match endpoint.health {
                    Health::Ready => members.ready.insert(socket),
                    Health::Terminating => members.terminating.insert(socket),
                    Health::NotReady => continue,
                };
            }
        }
    }
    let pools = groups.into_iter().map(|(group, members)| {
        let (port_name, protocol, is_ipv6) = group;
        let active = match members.ready.is_empty() {
            true => members.terminating,
            false => members.ready,
        };
        let draining = &members.all - &active;
        Pool {
            port_name: port_name.clone(),
            protocol,
            is_ipv6,
            backends: Arc::new(Backends { active, draining }),
            refused: members.refused.first().copied(),
        }
    });
    pools.collect()
}

fn refusal(address: IpAddr, cidrs: &[IpNet]) -> Option<&'static str> {
    let inside = cidrs.is_empty() || cidrs.iter().any(|cidr| cidr.contains(&address));
    values::unroutable(address).or((!inside).then_some("outside the agent's --backend-cidrs"))
}

impl<'a> Target<'a> {
    pub fn find(snapshot: &'a Snapshot, key: Key) -> Self {
        Self {
            service: snapshot.service(&key),
            pools: snapshot.pools(&key),
            key,
        }
    }

    /// The pods behind `port`, and why none of them takes new flows if that is so.
    pub fn backends(&self, port: &GrantedPort) -> (Option<&'a Arc<Backends>>, Option<Problem>) {
        let port_name = match self.port_name(port) {
            Ok(name) => name,
            Err(problem) => return (None, Some(problem)),
        };
        let pool = |is_ipv6| {
            self.pools.iter().find(|pool| {
                (&*pool.port_name, pool.protocol, pool.is_ipv6)
                    == (port_name, port.protocol, is_ipv6)
            })
        };
        let own = pool(port.address.is_ipv6());
        let backends = own.map(|pool| &pool.backends);
        if backends.is_some_and(|backends| !backends.active.is_empty()) {
            return (backends, None);
        }
        let other_family = pool(!port.address.is_ipv6());
        (backends, Some(self.why_empty(port, own, other_family)))
    }

    fn port_name(&self, wanted: &GrantedPort) -> Result<&'a str, Problem> {
        let Key { namespace, name } = &self.key;
        let Some(service) = self.service else {
            return Err(Problem::new(
                Reason::ServiceNotFound,
                format!(
                    "spec.serviceName: there is no Service \"{name}\" in namespace {namespace}; \
                     create it or correct the name"
                ),
            ));
        };
        if service.is_external_name {
            return Err(Problem::new(
                Reason::BackendNotAllowed,
                format!(
                    "spec.serviceName: Service \"{name}\" is an ExternalName; name a Service \
                     that has endpoints"
                ),
            ));
        }
        let mut ports = service.ports.iter();
        let found =
            ports.find(|it| (it.port, it.protocol) == (wanted.service_port, wanted.protocol));
        found.map(|port| &*port.name).ok_or_else(|| {
            let offered = service.ports.iter().take(8);
            let offered: Vec<_> = offered
                .map(|port| format!("{}/{}", port.port, port.protocol))
                .collect();
            Problem::new(
                Reason::PortNotFound,
                format!(
                    "spec.ports: Service \"{name}\" has no port {}/{}; add it to the Service, or \
                     set servicePort and protocol to one of [{}]",
                    wanted.service_port,
                    wanted.protocol,
                    offered.join(", ")
                ),
            )
        })
    }

    fn why_empty(&self, port: &GrantedPort, own: Option<&Pool>, other: Option<&Pool>) -> Problem {
        let name = &self.key.name;
        let service_port = format!("{}/{}", port.service_port, port.protocol);
        if let Some((address, why)) = own.and_then(|pool| pool.refused) {
            return Problem::new(
                Reason::BackendNotAllowed,
                format!(
                    "spec.serviceName: endpoint {address} of Service \"{name}\" is {why}; give \
                     the Service endpoints in the pod network"
                ),
            );
        }
        let message = if own.is_none() && other.is_some() {
            let (wanted, found) = match port.address {
                IpAddr::V4(_) => ("IPv4", "IPv6"),
                IpAddr::V6(_) => ("IPv6", "IPv4"),
            };
            format!(
                "spec.addresses: {} needs {wanted} endpoints and Service \"{name}\" has only \
                 {found} ones for port {service_port}; make the Service dual-stack or remove the \
                 address",
                port.address
            )
        } else {
            format!(
                "spec.serviceName: Service \"{name}\" has no ready endpoint for port \
                 {service_port}; check its pods, and that its EndpointSlices have a port of the \
                 same name"
            )
        };
        Problem::new(Reason::NoReadyEndpoints, message)
    }
}
