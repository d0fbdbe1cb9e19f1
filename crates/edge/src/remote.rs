//! What the edge knows of the outbound tunnel.
//!
//! At a gateway, a host may lead to connectors, which a [`Gateway`] reaches. At a connector, each client
//! comes as a stream with an [`Arrival`].

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::BytesMut;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use smartnat_core::edge::{Explanation, Port, Question};
use smartnat_policy::Connection;
use tokio::net::TcpStream;

use crate::wire::socket::TunnelStream;

/// What a connector offers by ALPN.
pub const ALPN: &[u8] = b"smartnat-tunnel";

pub type GatewaySlot = Arc<OnceLock<Arc<dyn Gateway>>>;

pub trait Gateway: Send + Sync {
    /// Takes a connector's connection, of which `hello` has been read. It returns once the connector has
    /// shown its key, or has been refused.
    fn admit(
        self: Arc<Self>,
        stream: TcpStream,
        hello: BytesMut,
        port: Arc<Port>,
    ) -> BoxFuture<'static, ()>;

    /// The error is for the access log.
    fn open<'a>(
        &'a self,
        to: &'a Remote,
        origin: Origin,
    ) -> BoxFuture<'a, io::Result<Box<dyn TunnelStream>>>;

    /// Names the session that would get the client, with its connector's own verdict if that gives one.
    fn explain<'a>(
        &'a self,
        to: &'a Remote,
        question: &'a Question,
    ) -> BoxFuture<'a, io::Result<(String, Option<Explanation>)>>;
}

/// The connectors of one TunnelBinding.
#[derive(Clone, Debug)]
pub struct Remote {
    pub account: Arc<str>,
    pub binding: Arc<str>,
}

/// What a gateway tells a connector about one client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub client: SocketAddr,
    /// The gateway's port.
    pub local: SocketAddr,
    pub security: Security,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Security {
    None,
    /// The stream starts with the ClientHello.
    PassedThrough,
    Ended {
        name: Option<Box<str>>,
        is_tls12: bool,
    },
}

pub struct Arrival {
    /// The key of the only host that it may reach.
    pub host: Arc<str>,
    pub origin: Origin,
}

impl From<&Connection> for Origin {
    fn from(connection: &Connection) -> Self {
        Self {
            client: connection.client,
            local: connection.local,
            security: match &connection.tls {
                None => Security::None,
                Some(tls) if tls.version.is_empty() => Security::PassedThrough,
                Some(tls) => Security::Ended {
                    name: tls.server_name.clone(),
                    is_tls12: tls.version == "TLSv1.2",
                },
            },
        }
    }
}
