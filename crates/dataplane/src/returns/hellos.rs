//! Greets the workers, and keeps what they answer.
//!
//! A worker's program answers, so its agent may restart unnoticed. Misses are counted in rounds, so a
//! stall of this thread loses no worker.

use std::collections::BTreeMap;
use std::future::pending;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use smartnat_common::return_path::{HELLO_TTL, Header, Hello, ReturnSettings, obstacle, token};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio::time::Instant;
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(1);
const MOST_MISSES: u8 = 5;
/// For the welcomes of thousands of workers at once. The kernel may grant less.
const RECEIVE_BUFFER: usize = 4 << 20;
/// So many hellos are sent between two readings of the sockets.
const BURST: usize = 64;

pub struct Hellos {
    settings: ReturnSettings,
    /// IPv4, then IPv6, which a host may lack.
    sockets: [Option<UdpSocket>; 2],
    pub workers: BTreeMap<IpAddr, Worker>,
    pub next_round: Instant,
}

#[derive(Clone, Copy, Default)]
pub struct Worker {
    /// `None` until it answers, and once it has fallen silent.
    pub welcome: Option<Welcome>,
    /// The hellos since its last answer.
    misses: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// Where it sends the replies to plain packets. `None` if it is behind a router.
    pub returns_to: Option<IpAddr>,
    pub mtu: u16,
    /// One of [`obstacle`].
    pub obstacle: u8,
}

impl Worker {
    /// As an earlier agent knew it.
    pub fn known(welcome: Welcome) -> Self {
        Self {
            welcome: Some(welcome),
            misses: 0,
        }
    }
}

impl Welcome {
    /// Why the worker with this address cannot return replies, if it says that it cannot.
    fn why_unable(&self, node: IpAddr) -> Option<String> {
        let family = if node.is_ipv4() { "IPv4" } else { "IPv6" };
        let why = match self.obstacle {
            obstacle::NONE => return None,
            obstacle::NO_ROUTE => &format!("has no {family} default route over Ethernet; add one"),
            obstacle::RP_FILTER => {
                "has its default route on another interface, and would drop clients' packets; set \
                 rp_filter to 2 on the one with that address"
            }
            _ => "cannot return replies; run `smartnat doctor` there",
        };
        Some(format!("the node {node} {why}"))
    }
}

impl Hellos {
    pub fn new(settings: ReturnSettings) -> Result<Self> {
        let v4 = open(Ipv4Addr::UNSPECIFIED.into()).context("cannot open a UDP socket")?;
        Ok(Self {
            settings,
            sockets: [Some(v4), open(Ipv6Addr::UNSPECIFIED.into()).ok()],
            workers: BTreeMap::new(),
            next_round: Instant::now(),
        })
    }

    /// The last answer of a worker that can return replies, or else the cause and the remedy.
    pub fn welcome_of(&self, node: IpAddr) -> Result<Welcome, String> {
        let welcome = self.workers.get(&node).and_then(|it| it.welcome);
        let welcome = welcome.ok_or_else(|| why_silent(node, self.port()))?;
        welcome.why_unable(node).map_or(Ok(welcome), Err)
    }

    fn port(&self) -> u16 {
        self.settings.port as u16
    }

    /// Greets every worker. Returns whether any has come, gone or changed.
    pub fn round(&mut self, returns_to: impl Fn(IpAddr) -> Option<IpAddr>) -> bool {
        self.next_round = Instant::now() + INTERVAL;
        let mut has_changed = self.read_all();
        let nodes: Vec<_> = self.workers.keys().copied().collect();
        for burst in nodes.chunks(BURST) {
            for &node in burst {
                has_changed |= self.count_miss(node);
                returns_to(node)
                    .into_iter()
                    .for_each(|it| self.greet(node, it));
            }
            has_changed |= self.read_all();
        }
        has_changed
    }

    /// A hello that cannot be sent counts as one that is not answered.
    pub fn greet(&self, node: IpAddr, returns_to: IpAddr) {
        let hello = Hello {
            header: Header {
                token: self.settings.tokens[token::HELLO as usize],
                ..Header::default()
            },
            returns_to: returns_to.into(),
        };
        if let Some(socket) = &self.sockets[usize::from(node.is_ipv6())] {
            let to = SocketAddr::new(node, self.port()).into();
            drop(socket2::SockRef::from(socket).send_to(bytemuck::bytes_of(&hello), &to));
        }
    }

    /// Waits until a socket may have a welcome. It is cancel-safe.
    pub async fn readable(&self) {
        let [v4, v6] = self.sockets.each_ref().map(|socket| async move {
            match socket {
                Some(socket) => drop(socket.readable().await),
                None => pending().await,
            }
        });
        tokio::select! {
            () = v4 => {}
            () = v6 => {}
        }
    }

    /// Returns whether any worker has come or changed. A flood cannot keep it from returning.
    pub fn read_all(&mut self) -> bool {
        let (mut has_changed, mut buffer) = (false, [0; 2 * size_of::<Hello>()]);
        for family in 0..2 {
            for _ in 0..self.workers.len() + BURST {
                let socket = self.sockets[family].as_ref();
                let Some(Ok((length, from))) = socket.map(|it| it.try_recv_from(&mut buffer))
                else {
                    break;
                };
                has_changed |= self.note(from.ip(), &buffer[..length]);
            }
        }
        has_changed
    }

    fn note(&mut self, node: IpAddr, datagram: &[u8]) -> bool {
        let welcome = read_welcome(&self.settings, datagram);
        let Some((worker, welcome)) = self.workers.get_mut(&node).zip(welcome) else {
            return false;
        };
        if worker.misses > MOST_MISSES {
            info!("the node {node} answers on the return path");
        }
        worker.misses = 0;
        worker.welcome.replace(welcome) != Some(welcome)
    }

    /// Returns whether that has lost the worker.
    fn count_miss(&mut self, node: IpAddr) -> bool {
        let port = self.port();
        let Some(worker) = self.workers.get_mut(&node) else {
            return false;
        };
        worker.misses = worker.misses.saturating_add(1);
        if worker.misses != MOST_MISSES + 1 {
            return false;
        }
        warn!("{}", why_silent(node, port));
        worker.welcome.take().is_some()
    }
}

fn why_silent(node: IpAddr, port: u16) -> String {
    format!(
        "the node {node} does not answer on the return path; run `--role return` there with the \
         same key, and allow UDP port {port} between the nodes"
    )
}

fn read_welcome(settings: &ReturnSettings, datagram: &[u8]) -> Option<Welcome> {
    let Hello { header, returns_to } = bytemuck::try_pod_read_unaligned(datagram).ok()?;
    (header.token == settings.tokens[token::WELCOME as usize]).then(|| Welcome {
        returns_to: (header.is_on_link != 0).then(|| returns_to.into()),
        mtu: u16::from_be_bytes(header.mtu),
        obstacle: header.obstacle,
    })
}

fn open(any: IpAddr) -> std::io::Result<UdpSocket> {
    let address = SocketAddr::new(any, 0);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if any.is_ipv4() {
        socket.set_ttl_v4(HELLO_TTL.into())?;
    } else {
        socket.set_only_v6(true)?;
        socket.set_unicast_hops_v6(HELLO_TTL.into())?;
    }
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    UdpSocket::from_std(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_datagram_with_the_welcome_token_is_a_welcome() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut settings = ReturnSettings::default();
            random.fill(bytemuck::bytes_of_mut(&mut settings));
            let mut datagram = vec![0; random.usize(8..40)];
            random.fill(&mut datagram);
            let index = random.usize(..4);
            datagram[..8].copy_from_slice(bytemuck::bytes_of(&settings.tokens[index]));
            let is_valid = index == token::WELCOME as usize && datagram.len() == size_of::<Hello>();
            let welcome = read_welcome(&settings, &datagram);
            assert_eq!(welcome.is_some(), is_valid, "{datagram:?}");
        }
    }
}
