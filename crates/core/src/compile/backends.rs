//! Finds the backends of a granted port, and explains why there are none.

use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::field::escape;
use smartnat_api::kind::Kind;
use smartnat_api::mapping::ServicePort;
use smartnat_api::meta::Key;
use smartnat_api::service::Service;
use smartnat_api::status::{GrantedPort, Reason};

use super::endpoints::{EndpointCache, Endpoints, PortKey};
use super::outcome::{Grant, NO_BACKENDS};
use super::{Problem, Snapshot};
use crate::plan::{Backends, Protocol};

/// The Service of one object.
pub struct Target<'a> {
    kind: Kind,
    key: Key,
    pub service: Option<&'a Service>,
    snapshot: &'a Snapshot,
}

impl<'a> Target<'a> {
    pub fn find(snapshot: &'a Snapshot, kind: Kind, key: Key) -> Self {
        Self {
            kind,
            service: snapshot.service(&key),
            snapshot,
            key,
        }
    }

    /// Sets the grant's backends. Returns the problem if none of them takes new flows.
    pub fn fill(&self, grant: &mut Grant, cache: &mut EndpointCache) -> Option<Problem> {
        let (backends, problem) = self.backends(&grant.port, cache);
        let Some(backends) = backends else {
            grant.backends = NO_BACKENDS.clone();
            return problem;
        };
        let listener = grant.port.listener();
        let reach = grant.offset + (listener.last_port - listener.port);
        let shifted = cache.shift(&self.key, &backends, grant.offset, reach);
        grant.backends = shifted.backends;
        let overflow = shifted.overflow.map(|pod| {
            let message = format!(
                "spec.ports: {listener} starts at {pod} and would end above port 65535; shorten \
                 the range or lower the Service's targetPort"
            );
            Problem::new(Reason::PortNotFound, message)
        });
        overflow.or(problem)
    }

    fn backends(
        &self,
        port: &GrantedPort,
        cache: &mut EndpointCache,
    ) -> (Option<Arc<Backends>>, Option<Problem>) {
        let port_name = match self.port_name(port) {
            Ok(name) => name,
            Err(problem) => return (None, Some(problem)),
        };
        let mut endpoints = |is_ipv6| {
            let protocol = port.protocol;
            cache.get(
                self.snapshot,
                &self.key,
                PortKey {
                    port_name,
                    protocol,
                    is_ipv6,
                },
            )
        };
        let own = endpoints(port.address.is_ipv6());
        let is_empty = own.as_ref().is_none_or(|it| it.backends.active.is_empty());
        let problem = is_empty.then(|| {
            self.why_empty(
                port,
                own.as_ref(),
                endpoints(!port.address.is_ipv6()).as_ref(),
            )
        });
        (own.map(|it| it.backends), problem)
    }

    /// The number of a Mapping's `servicePort`. One that is given as a number is checked later.
    pub fn port_number(&self, port: &ServicePort, protocol: Protocol) -> Result<u16, Problem> {
        match port.number(self.service, protocol) {
            Some(number) => Ok(number),
            None => Err(self.no_such_port(self.usable()?, port, protocol)),
        }
    }

    /// The Service, if it exists and can have endpoints.
    pub fn usable(&self) -> Result<&'a Service, Problem> {
        let Key { namespace, name } = &self.key;
        let field = self.kind.service_field();
        let Some(service) = self.service else {
            return Err(Problem::absence(
                Reason::ServiceNotFound,
                format!(
                    "{field}: there is no Service \"{name}\" in namespace {namespace}; \
                     create it or correct the name"
                ),
            ));
        };
        if service.external_name.is_some() {
            return Err(Problem::new(
                Reason::BackendNotAllowed,
                format!(
                    "{field}: Service \"{name}\" is an ExternalName; name a Service \
                     that has endpoints"
                ),
            ));
        }
        Ok(service)
    }

    fn port_name(&self, wanted: &GrantedPort) -> Result<&'a str, Problem> {
        let service = self.usable()?;
        let (number, protocol) = (wanted.service_port, wanted.protocol);
        let found = (service.ports.iter()).find(|it| (it.port, it.protocol) == (number, protocol));
        (found.map(|port| &*port.name))
            .ok_or_else(|| self.no_such_port(service, &ServicePort::Number(number), protocol))
    }

    fn no_such_port(&self, service: &Service, wanted: &ServicePort, protocol: Protocol) -> Problem {
        let offered = service.ports.iter().take(8).map(|port| {
            match wanted.name().is_some() && !port.name.is_empty() {
                true => format!("{}/{}", escape(&port.name), port.protocol),
                false => format!("{}/{}", port.port, port.protocol),
            }
        });
        let (field, fix) = match self.kind {
            Kind::Tunnel => (self.kind.service_field(), "the URL's port"),
            _ => ("spec.ports", "servicePort and protocol"),
        };
        Problem::new(
            Reason::PortNotFound,
            format!(
                "{field}: Service \"{}\" has no port {wanted}/{protocol}; add it to the Service, \
                 or set {fix} to one of [{}]",
                self.key.name,
                offered.collect::<Vec<_>>().join(", ")
            ),
        )
    }

    fn why_empty(
        &self,
        port: &GrantedPort,
        own: Option<&Endpoints>,
        other: Option<&Endpoints>,
    ) -> Problem {
        let (name, field) = (&self.key.name, self.kind.service_field());
        let service_port = format!("{}/{}", port.service_port, port.protocol);
        if let Some((address, why)) = own.and_then(|it| it.refused) {
            return Problem::new(
                Reason::BackendNotAllowed,
                format!(
                    "{field}: endpoint {address} of Service \"{name}\" is {why}; give \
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
                "{}: {} needs {wanted} endpoints and Service \"{name}\" has only \
                 {found} ones for port {service_port}; make the Service dual-stack or remove the \
                 address",
                self.kind.address_field(),
                port.address
            )
        } else {
            format!(
                "{field}: Service \"{name}\" has no ready endpoint for port \
                 {service_port}; check its pods, and that its EndpointSlices have a port of the \
                 same name"
            )
        };
        Problem::absence(Reason::NoReadyEndpoints, message)
    }
}
