//! The demo's echo server and its client.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use smartnat_core::plan::Protocol;
use socket2::{Domain, Socket, Type};

use super::network::{DENIED, Namespace, POD, PUBLIC};

pub const POD_PORT: u16 = 7;
const PUBLIC_PORT: u16 = 8080;
const ROUNDS: u8 = 100;
const MESSAGE: usize = 1000;

const STREAM_PAUSE: Duration = Duration::from_millis(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a denied client waits, to see that no answer comes.
const DENIED_TIMEOUT: Duration = Duration::from_millis(500);

/// Its threads end with the process.
#[derive(Clone, Default)]
pub struct Pod {
    requests: Arc<AtomicUsize>,
    senders: Arc<Mutex<BTreeSet<SocketAddr>>>,
}

pub struct Connection(Socket);

impl Pod {
    pub fn start(namespace: &Namespace) -> io::Result<Self> {
        let address = (POD, POD_PORT);
        let (tcp, udp) =
            namespace.enter(|| Ok((TcpListener::bind(address)?, UdpSocket::bind(address)?)))?;
        let pod = Self::default();
        let (connections, datagrams) = (pod.requests.clone(), pod.clone());
        thread::spawn(move || {
            for stream in tcp.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        thread::spawn(move || -> io::Result<()> {
            let mut buffer = [0; MESSAGE];
            loop {
                let (length, peer) = udp.recv_from(&mut buffer)?;
                datagrams.requests.fetch_add(1, Ordering::SeqCst);
                datagrams.senders().insert(peer);
                udp.send_to(&buffer[..length], peer)?;
            }
        });
        Ok(pod)
    }

    /// The connections and datagrams that have reached it.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }

    /// Where its datagrams came from.
    pub fn senders(&self) -> MutexGuard<'_, BTreeSet<SocketAddr>> {
        self.senders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    pub fn open(client: &Namespace, protocol: Protocol, source: Ipv4Addr) -> io::Result<Self> {
        Self::open_at(client, protocol, source, PUBLIC_PORT)
    }

    pub fn open_at(
        client: &Namespace,
        protocol: Protocol,
        source: Ipv4Addr,
        port: u16,
    ) -> io::Result<Self> {
        let kind = match protocol {
            Protocol::Tcp => Type::STREAM,
            Protocol::Udp => Type::DGRAM,
        };
        connect(client, kind, source, port).map(Self)
    }

    /// Fails unless every message comes back as it was sent.
    pub fn echo(mut self) -> io::Result<Self> {
        for round in 0..ROUNDS {
            let mut reply = [0; MESSAGE];
            self.0.write_all(&[round; MESSAGE])?;
            self.0.read_exact(&mut reply)?;
            if reply != [round; MESSAGE] {
                return Err(io::Error::other("the reply differs from the request"));
            }
        }
        Ok(self)
    }

    /// Exchanges numbered messages until `goes_on` says no, which is asked after each echo. Returns
    /// the longest time between two echoes.
    pub fn stream(mut self, mut goes_on: impl FnMut() -> bool) -> io::Result<Duration> {
        let is_udp = self.0.r#type()? == Type::DGRAM;
        if is_udp {
            self.0.set_read_timeout(Some(STREAM_PAUSE))?;
        }
        let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
        for number in 0_u64.. {
            let mut reply = [0; 8];
            self.0.write_all(&number.to_be_bytes())?;
            match self.0.read_exact(&mut reply) {
                Err(error) if is_udp && is_silence(&error) && last.elapsed() < ANSWER_TIMEOUT => {
                    continue;
                }
                outcome => outcome?,
            }
            // A datagram's echo may be that of an earlier one.
            let echoed = u64::from_be_bytes(reply);
            if echoed > number || (echoed < number && !is_udp) {
                return Err(io::Error::other("the reply differs from the request"));
            }
            longest = longest.max(last.elapsed());
            last = Instant::now();
            if !goes_on() {
                break;
            }
            thread::sleep(STREAM_PAUSE);
        }
        Ok(longest)
    }
}

/// To this port of the public address.
pub fn connect(client: &Namespace, kind: Type, source: Ipv4Addr, port: u16) -> io::Result<Socket> {
    let timeout = if source == DENIED {
        DENIED_TIMEOUT
    } else {
        ANSWER_TIMEOUT
    };
    let socket = client.enter(|| Socket::new(Domain::IPV4, kind, None))?;
    socket.set_read_timeout(Some(timeout))?;
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    socket.connect_timeout(&SocketAddr::from((PUBLIC, port)).into(), timeout)?;
    Ok(socket)
}

pub fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}
