//! What is known of a client's connection, for all its requests.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderValue;
use jiff::Timestamp;
use smartnat_core::edge::Port;
use smartnat_policy::{Connection, Scope};

use crate::admission::Source;
use crate::observe::Entry;
use crate::routing::{Host, Route, SettingsId};
use crate::shared::Shared;
use crate::wait::Signal;

pub struct Client {
    pub connection: Connection,
    pub port: Arc<Port>,
    pub source: Arc<Source>,
    /// Those that its handshake has met. `None` without TLS.
    pub settings: Option<SettingsId>,
    /// A policy's own request to a host of this edge. It may not make another.
    pub is_subrequest: bool,
    pub is_udp: bool,
    /// At a connector: the key of the only host that it may reach, and the drain of its session.
    pub only_host: Option<Arc<str>>,
    pub draining: Option<Arc<Signal>>,
    /// Its address, and the port that it came to.
    pub(super) header_values: [HeaderValue; 2],
}

impl Client {
    pub fn new(client: SocketAddr, port: Arc<Port>) -> Self {
        let address = HeaderValue::try_from(client.ip().to_string());
        let address = address.unwrap_or(HeaderValue::from_static("unknown"));
        Self {
            connection: Connection {
                client,
                local: port.address,
                started: Timestamp::now(),
                tls: None,
            },
            header_values: [address, port.address.port().into()],
            port,
            source: Arc::default(),
            settings: None,
            is_subrequest: false,
            is_udp: false,
            only_host: None,
            draining: None,
        }
    }

    /// Once it is raised, the connection ends when its requests are answered.
    pub fn draining<'a>(&'a self, shared: &'a Shared) -> &'a Signal {
        self.draining.as_deref().unwrap_or(&shared.draining)
    }

    pub fn may_reach(&self, host: &Host) -> bool {
        self.only_host.as_ref().is_none_or(|it| *it == host.key)
    }

    pub fn is_secure(&self) -> bool {
        self.settings.is_some()
    }

    pub fn server_name(&self) -> Option<&str> {
        self.connection.tls.as_ref()?.server_name.as_deref()
    }

    pub fn scope<'a>(&'a self, route: &'a Route) -> Scope<'a> {
        Scope {
            connection: &self.connection,
            endpoint: &route.endpoint,
        }
    }

    /// The part of a line in the access log that all its requests share.
    pub fn entry(&self) -> Entry<'_> {
        let tls = self.connection.tls.as_ref();
        let certificate = tls.and_then(|it| it.client.as_ref());
        Entry {
            time: Timestamp::now(),
            client: Some(self.connection.client.ip()),
            client_port: self.connection.client.port(),
            address: Some(self.connection.local),
            tls: tls.map_or("", |it| it.version),
            client_certificate: certificate.map_or("", |it| &it.subject),
            host: self.server_name().unwrap_or(""),
            ..Entry::default()
        }
    }
}
