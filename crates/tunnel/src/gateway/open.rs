//! What the edge calls: it picks a session for each client, and opens a stream on it.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::BoxFuture;
use rustls::ServerConnection;
use smartnat_api::forwarding::Protocol;
use smartnat_core::edge::{Explanation, Port, Question};
use smartnat_edge::TunnelStream;
use smartnat_edge::lock::lock;
use smartnat_edge::remote::{Gateway, Origin, Remote, Security};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::registry::{Group, Registry, Server};
use super::session::{self, Caller};
use super::state::State;
use crate::carrier::{Carrier, tcp};
use crate::message::Open;
use crate::mux::Stream;

/// How long after a change of the account's sessions, or of the edge, a client waits for a connector.
const HOLD: Duration = Duration::from_secs(10);
/// A session that has been quiet for longer must confirm a stream before it gets the client's bytes,
/// if there is another to try.
const FRESH: Duration = Duration::from_millis(500);
const CONFIRMATION: Duration = Duration::from_millis(300);
const VERDICT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Hooks(pub Arc<State>);

enum Attempt {
    Open(Stream),
    /// The session has yet to confirm it.
    Unsure(Stream, Server),
    /// No session serves it. One may until this time.
    Vacant(Instant),
}

impl Gateway for Hooks {
    fn admit(
        self: Arc<Self>,
        stream: TcpStream,
        hello: BytesMut,
        port: Arc<Port>,
    ) -> BoxFuture<'static, ()> {
        let admit = async move {
            let Ok(peer) = stream.peer_addr() else { return };
            let pipes = async {
                let identity = self.0.identity().await.map_err(io::Error::other)?;
                let tls = ServerConnection::new(identity.tls.clone()).map_err(io::Error::other)?;
                tcp::handshake(stream, tls, &hello).await
            };
            let caller = Caller {
                peer,
                carrier: Carrier::Tcp,
                is_floating: port.is_floating,
            };
            session::admit(&self.0, caller, pipes).await;
        };
        admit.boxed()
    }

    fn open<'a>(
        &'a self,
        to: &'a Remote,
        origin: Origin,
    ) -> BoxFuture<'a, io::Result<Box<dyn TunnelStream>>> {
        let open = async move {
            let (deadline, mut changes) = (Instant::now() + HOLD, None);
            loop {
                match self.attempt(to, &origin)? {
                    Attempt::Open(stream) => return Ok(Box::new(stream) as _),
                    Attempt::Unsure(mut stream, Server { member, .. }) => {
                        let patience =
                            CONFIRMATION + 3 * member.mux.round_trip().unwrap_or_default();
                        if timeout_at(deadline.min(Instant::now() + patience), stream.accepted())
                            .await
                            == Ok(true)
                        {
                            return Ok(Box::new(stream) as _);
                        }
                        stream.abort();
                        member.doubt();
                    }
                    // Subscribe first and then look again, so that no change is missed.
                    Attempt::Vacant(until) => match &mut changes {
                        None => changes = Some(self.0.servers_changed.subscribe()),
                        Some(changes) => timeout_at(until.min(deadline), changes.changed())
                            .await
                            .map(drop)
                            .map_err(|_| vacant(to))?,
                    },
                }
                if deadline <= Instant::now() {
                    return Err(vacant(to));
                }
            }
        };
        open.boxed()
    }

    fn explain<'a>(
        &'a self,
        to: &'a Remote,
        question: &'a Question,
    ) -> BoxFuture<'a, io::Result<(String, Option<Explanation>)>> {
        let explain = async move {
            let server =
                pick(&lock(&self.0.registry), to, question.client, false)?.map(|it| it.1.clone());
            let Server { member, wish, .. } = server.ok_or_else(|| vacant(to))?;
            let (status, (sender, verdict)) = (member.status(), oneshot::channel());
            let _ = member.inquiries.try_send((wish, question.clone(), sender));
            let round_trip = status.round_trip_ms.map(|it| format!(", {it:.1} ms away"));
            let session = format!(
                "{} at {} over {}{}, with the key {} of account {}",
                status.connector,
                status.peer,
                status.carrier,
                round_trip.unwrap_or_default(),
                status.key,
                status.account
            );
            Ok((
                session,
                timeout(VERDICT_TIMEOUT, verdict)
                    .await
                    .ok()
                    .and_then(Result::ok),
            ))
        };
        explain.boxed()
    }
}

impl Hooks {
    /// The registry stays locked until the stream is open, so a session that drains gets none.
    fn attempt(&self, to: &Remote, origin: &Origin) -> io::Result<Attempt> {
        let registry = lock(&self.0.registry);
        let (client, is_plain) = (origin.client.ip(), origin.security == Security::None);
        let Some((group, server, has_others)) = pick(&registry, to, client, is_plain)? else {
            let changed = registry.accounts.get(&to.account).map(|it| it.changed_at);
            return Ok(Attempt::Vacant(
                changed.unwrap_or(registry.started).max(registry.started) + HOLD,
            ));
        };
        if server.protocol == Some(Protocol::Udp) && !group.budget.has_room_for_flow() {
            let why = "the account's last streams are kept for TCP";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, why));
        }
        let (wish, origin, mux) = (server.wish.clone(), origin.clone(), &server.member.mux);
        match mux.open(&serde_json::to_vec(&Open { wish, origin })?, &group.budget) {
            // It is about to leave the registry.
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                Ok(Attempt::Vacant(Instant::now() + HOLD))
            }
            Ok(stream) if has_others && mux.heard().elapsed() > FRESH => {
                Ok(Attempt::Unsure(stream, server.clone()))
            }
            opened => opened.map(Attempt::Open),
        }
    }
}

/// With whether there is another that is not in doubt.
fn pick<'a>(
    registry: &'a Registry,
    to: &Remote,
    client: IpAddr,
    is_plain: bool,
) -> io::Result<Option<(&'a Group, &'a Server, bool)>> {
    let group = registry.accounts.get(&to.account);
    let Some((group, all)) = group.and_then(|it| Some((it, it.servers.get(&to.binding)?))) else {
        return Ok(None);
    };
    // The edge lets one kind of request past all lists: an ACME challenge. The connector judges it.
    let is_challenge = is_plain
        && all
            .iter()
            .all(|it| it.protocol.is_none() && !it.sources.admits(client));
    let admitting = all
        .iter()
        .filter(|it| is_challenge || it.sources.admits(client));
    let sound: Vec<_> = admitting
        .clone()
        .filter(|it| !it.member.is_in_doubt())
        .collect();
    let server = fastrand::choice(&sound)
        .copied()
        .or_else(|| admitting.max_by_key(|it| it.member.mux.heard()));
    let server = server.ok_or_else(|| {
        io::Error::new(
            ErrorKind::PermissionDenied,
            "no connector's source list admits it",
        )
    })?;
    Ok(Some((group, server, sound.len() > 1)))
}

fn vacant(to: &Remote) -> io::Error {
    let why = format!(
        "no connector of account {} that serves it is connected to this node",
        to.account
    );
    io::Error::new(ErrorKind::NotConnected, why)
}
