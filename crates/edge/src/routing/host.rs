//! Finds the host and the route of a request.

use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderValue;
use regex::bytes::Regex;
use rustls::ServerConfig;
use smartnat_core::edge::{self as table, ANY_HOST, Mode, PathMatch, Port, RouteOptions};
use smartnat_policy::{Endpoint, Policy};
use tokio::sync::Semaphore;

use super::certificate::Certificate;
use super::sources::SourceList;
use super::termination::Settings;
use crate::inputs::Issued;
use crate::observe::Stats;
use crate::upstream::{Dialer, Service};
use crate::wait::Signal;

pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

pub struct Routing {
    pub hosts: HashMap<Arc<str>, Arc<Host>>,
    pub ports: HashMap<SocketAddr, Arc<Port>>,
    pub udp_ports: HashMap<SocketAddr, Arc<Port>>,
    pub issued: Arc<Issued>,
    pub allows_external_upstreams: bool,
    /// For a handshake whose name no host has.
    pub default_tls: (Arc<Settings>, Arc<ServerConfig>),
}

pub struct Host {
    /// Its key in the table.
    pub key: Arc<str>,
    pub spec: Arc<table::Host>,
    pub settings: Arc<Settings>,
    pub config: Arc<ServerConfig>,
    /// `None` while it presents the self-signed one.
    pub certificate: Option<Arc<Certificate>>,
    /// Why its TLS is not as was asked. It then serves only ACME challenges.
    pub closed: Option<Arc<str>>,
    /// In the order of those in `spec`.
    pub routes: Box<[Route]>,
    /// Raised once a newer table has changed or removed it.
    pub replaced: Signal,
}

pub struct Route {
    pub regex: Option<Regex>,
    pub sources: Arc<SourceList>,
    pub closed: Option<Arc<str>>,
    pub policy: Option<Arc<RoutePolicy>>,
    pub endpoint: Endpoint,
    pub upstream_host: Option<HeaderValue>,
    pub backends: Box<[Backend]>,
    pub stats: Arc<Stats>,
    /// Its path is under [`CHALLENGE_PATH`], as that of cert-manager's solver is.
    pub is_for_challenges: bool,
}

/// The routes of one object share it, and so its rate limits.
pub struct RoutePolicy {
    pub rules: Policy,
    /// The Services that it calls, by `scheme://host:port`.
    pub services: HashMap<String, Backend>,
    /// Its shares of the edge's room for buffered bodies, in bytes, and for password hashes.
    pub body_room: Arc<Semaphore>,
    pub hash_room: Semaphore,
    /// Only one of its hashes at a time waits for a thread, so policies take turns.
    pub hash_turn: Semaphore,
}

pub struct Backend {
    pub weight: u32,
    pub service: Arc<Service>,
    pub dialer: Arc<Dialer>,
}

impl Routing {
    /// The host that has the name on this pool's ports. A name that one host holds never reaches a
    /// broader host of another namespace.
    pub fn host(&self, name: &str, pool: &str) -> Option<&Arc<Host>> {
        let mut host = self.hosts.get(name);
        if host.is_none_or(|it| it.routes.is_empty()) {
            let matching = [host, self.wildcard(name), self.hosts.get(ANY_HOST)];
            let mut matching = matching.into_iter().flatten().peekable();
            let holder = *matching.peek()?;
            let mut own = matching.filter(|it| it.spec.namespace == holder.spec.namespace);
            host = own.find(|it| !it.routes.is_empty()).or(Some(holder));
        }
        let host = host?;
        (host.spec.pools.iter().any(|it| **it == *pool)).then_some(host)
    }

    pub fn relay_of(&self, port: &Port) -> Option<&Arc<Host>> {
        self.hosts.get(port.relay.as_ref()?)
    }

    pub fn internal(&self, from: &Host, name: &str) -> Option<&Arc<Host>> {
        (self.hosts).get(&*table::internal_key(&from.spec.namespace, name))
    }

    fn wildcard(&self, name: &str) -> Option<&Arc<Host>> {
        let (_, parent) = name.split_once('.').filter(|it| !it.0.is_empty())?;
        self.hosts.get(&*format!("*.{parent}"))
    }
}

impl Host {
    pub fn is_http(&self) -> bool {
        self.spec.mode == Mode::Http
    }

    /// It leads to connectors.
    pub fn is_remote(&self) -> bool {
        let mut backends = self.routes.iter().flat_map(|it| &it.backends);
        backends.next().is_some_and(|it| it.dialer.remote.is_some())
    }

    pub fn is_udp(&self) -> bool {
        let mut backends = self.spec.routes.iter().flat_map(|it| &it.backends);
        backends.any(|it| it.transport.is_udp)
    }

    pub fn is_internal(&self) -> bool {
        self.key.contains('/')
    }

    /// The position of the first route that has this normalised path on this port.
    pub fn route_for(&self, port: &Port, path: &str) -> Option<usize> {
        let mut routes = self.spec.routes.iter().zip(&self.routes);
        routes.position(|(spec, route)| match &spec.matches.path {
            _ if spec
                .matches
                .port
                .is_some_and(|it| it != port.address.port()) =>
            {
                false
            }
            PathMatch::Exact(exact) => path == &**exact,
            PathMatch::Prefix(prefix) => (path.strip_prefix(&**prefix))
                .is_some_and(|rest| prefix.is_empty() || rest.is_empty() || rest.starts_with('/')),
            PathMatch::StartsWith(start) => path.starts_with(&**start),
            // A pattern that did not compile has closed its route, which may have been a guarded one.
            PathMatch::Regex(_) => route
                .regex
                .as_ref()
                .is_none_or(|it| it.is_match(path.as_bytes())),
        })
    }

    pub fn options(&self, route: usize) -> &RouteOptions {
        &self.spec.routes[route].options
    }

    /// Why a route serves nobody.
    pub fn why_closed(&self, route: usize) -> Option<&Arc<str>> {
        let route = &self.routes[route];
        let of_host = self.closed.as_ref().filter(|_| !route.is_for_challenges);
        route.closed.as_ref().or(of_host)
    }
}

impl Route {
    /// Its backends', and those that its policy calls.
    pub fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        let called = self.policy.iter().flat_map(|it| it.services.values());
        self.backends.iter().chain(called).map(|it| &it.service)
    }

    pub fn backend(&self) -> Option<&Backend> {
        if let [only] = &*self.backends {
            return Some(only);
        }
        let total: u64 = self.backends.iter().map(|it| u64::from(it.weight)).sum();
        let mut draw = fastrand::u64(..total.max(1));
        self.backends.iter().find(|it| {
            let is_hit = draw < it.weight.into();
            draw = draw.saturating_sub(it.weight.into());
            is_hit
        })
    }
}
