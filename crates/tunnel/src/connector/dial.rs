//! Makes a session: it tries each carrier and address a little after the one before, and takes the first
//! that the gateway welcomes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, ClientConnection};
use smartnat_api::status::Reason;
use smartnat_core::tunnel::Refusal;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::board::Board;
use super::session::{Failure, Session};
use crate::carrier::{Carrier, Pipes, proxy, quic, tcp};
use crate::identity::{MISMATCH, client_config};
use crate::key::Address;

const TIMEOUT: Duration = Duration::from_secs(5);
const NEXT_ADDRESS: Duration = Duration::from_millis(250);
const NEXT_CARRIER: Duration = Duration::from_secs(1);
/// While an address moves, its first packets are lost. So there is a fresh attempt this often.
const HURRY: Duration = Duration::from_millis(100);
const HURRIED_ATTEMPTS: usize = 20;
const MAX_ADDRESSES: usize = 4;

#[derive(Clone)]
enum Way {
    Direct(Carrier, SocketAddr),
    Proxy(Intercept),
}

pub async fn dial(
    board: &Arc<Board>,
    address: &Address,
    carriers: &[Carrier],
    is_hurried: bool,
) -> Result<Session, Refusal> {
    let unreachable = |why: String| {
        let message = format!(
            "cannot reach the gateway at {address}: {why}; check that it runs, and that this network lets one out"
        );
        Refusal::new(Reason::GatewayUnreachable, message)
    };
    let tls = client_config(board.key.fingerprint).map_err(|it| unreachable(it.to_string()))?;
    let ways = ways(
        address,
        carriers,
        board.settings.carriers.contains(&Carrier::Tcp),
    )
    .await
    .map_err(|it| unreachable(it.to_string()))?;
    let repeats = if is_hurried { HURRIED_ATTEMPTS } else { 0 };
    let mut queue = Vec::from_iter((ways.iter().take(1).cycle().take(repeats)).chain(&ways))
        .into_iter()
        .peekable();
    let (mut attempts, mut errors, mut rejection) = (FuturesUnordered::new(), Vec::new(), None);
    let has_one_server = ways.len() <= carriers.len();
    let mut pause = None;
    loop {
        if let Some(way) = queue.next() {
            attempts.push(attempt(board, address, way, &tls));
            pause = queue
                .peek()
                .map(|next| match next.carrier() == way.carrier() {
                    _ if is_hurried => HURRY,
                    true => NEXT_ADDRESS,
                    false => NEXT_CARRIER,
                });
        }
        tokio::select! {
            Some((carrier, result)) = attempts.next() => match result {
                Ok(session) => return Ok(session),
                Err(Failure::Refused(refusal)) => return Err(refusal),
                Err(Failure::Io(error)) => match rejection_of(&error, address) {
                    Some(refusal) if has_one_server => return Err(refusal),
                    Some(refusal) => rejection = Some(refusal),
                    None => errors.push(format!("over {carrier}, {error}")),
                },
            },
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            else => break,
        }
    }
    errors.sort();
    errors.dedup();
    Err(rejection.unwrap_or_else(|| unreachable(errors.join("; "))))
}

/// For a handshake that shows that the server is not the key's gateway, or takes no connector.
fn rejection_of(error: &io::Error, address: &Address) -> Option<Refusal> {
    let (reason, why) = match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol) => (
            Reason::KeyNotAccepted,
            "takes no connectors; check the address, and apply a TunnelAccount that may use its pool",
        ),
        other if *other == MISMATCH => (
            Reason::FingerprintMismatch,
            "does not have the fingerprint in the key, so the key was not sent; check the address, and that the gateway still has its private key",
        ),
        _ => return None,
    };
    Some(Refusal::new(
        reason,
        format!("the server at {address} {why}"),
    ))
}

/// Whoever has named a proxy wants no way around it, unless only QUIC is asked for.
async fn ways(
    address: &Address,
    carriers: &[Carrier],
    may_use_proxy: bool,
) -> io::Result<Vec<Way>> {
    if let Some(proxy) = proxy::find(address).filter(|_| may_use_proxy) {
        return Ok(Vec::from_iter(
            carriers
                .contains(&Carrier::Tcp)
                .then_some(Way::Proxy(proxy)),
        ));
    }
    let found =
        Vec::from_iter(timeout(TIMEOUT, lookup_host((&*address.host, address.port))).await??);
    let of_family = |is_ipv6| {
        found
            .iter()
            .filter(move |it| it.is_ipv6() == is_ipv6)
            .take(MAX_ADDRESSES / 2)
    };
    let first = found.first().is_some_and(SocketAddr::is_ipv6);
    let found = Vec::from_iter(of_family(first).chain(of_family(!first)));
    Ok(carriers
        .iter()
        .flat_map(|carrier| found.iter().map(|it| Way::Direct(*carrier, **it)))
        .collect())
}

async fn attempt(
    board: &Arc<Board>,
    address: &Address,
    way: &Way,
    tls: &Arc<ClientConfig>,
) -> (Carrier, Result<Session, Failure>) {
    let steps = async {
        let pipes = way.connect(address, tls.clone()).await?;
        let peer = match way {
            Way::Direct(_, peer) => peer.to_string(),
            Way::Proxy(_) => address.to_string(),
        };
        Session::start(board.clone(), pipes, way.carrier(), peer).await
    };
    let late = |_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {TIMEOUT:?}")).into())
    };
    (
        way.carrier(),
        timeout(TIMEOUT, steps).await.unwrap_or_else(late),
    )
}

impl Way {
    fn carrier(&self) -> Carrier {
        match self {
            Self::Direct(carrier, _) => *carrier,
            Self::Proxy(_) => Carrier::Tcp,
        }
    }

    async fn connect(&self, address: &Address, tls: Arc<ClientConfig>) -> io::Result<Pipes> {
        let stream = match self {
            Self::Direct(Carrier::Quic, peer) => {
                return quic::connect(*peer, &address.host, tls).await;
            }
            Self::Direct(Carrier::Tcp, peer) => TcpStream::connect(peer).await?,
            Self::Proxy(proxy) => proxy::connect(proxy, address).await?,
        };
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        let tls = ClientConnection::new(tls, name).map_err(io::Error::other)?;
        tcp::handshake(stream, tls, &[]).await
    }
}
