//! The demo's echo server and its client.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use smartnat_core::plan::Protocol;
use socket2::{Domain, Socket, Type};

use super::network::{DENIED, Namespace, POD, PUBLIC};

const POD_PORT: u16 = 7;
const PUBLIC_PORT: u16 = 8080;
const ROUNDS: u8 = 100;
const MESSAGE: usize = 1000;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a denied client waits, to see that no answer comes.
const DENIED_TIMEOUT: Duration = Duration::from_millis(500);

/// Its threads end with the process.
pub struct Pod(Arc<AtomicUsize>);

pub struct Connection(Socket);

impl Pod {
    pub fn start(namespace: &Namespace) -> io::Result<Self> {
        let address = (POD, POD_PORT);
        let (tcp, udp) =
            namespace.enter(|| Ok((TcpListener::bind(address)?, UdpSocket::bind(address)?)))?;
        let requests = Arc::new(AtomicUsize::new(0));
        let (connections, datagrams) = (requests.clone(), requests.clone());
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
                datagrams.fetch_add(1, Ordering::SeqCst);
                udp.send_to(&buffer[..length], peer)?;
            }
        });
        Ok(Self(requests))
    }

    /// The connections and datagrams that have reached it.
    pub fn requests(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Connection {
    pub fn open(client: &Namespace, protocol: Protocol, source: Ipv4Addr) -> io::Result<Self> {
        let kind = match protocol {
            Protocol::Tcp => Type::STREAM,
            Protocol::Udp => Type::DGRAM,
        };
        let timeout = if source == DENIED {
            DENIED_TIMEOUT
        } else {
            ANSWER_TIMEOUT
        };
        let socket = client.enter(|| Socket::new(Domain::IPV4, kind, None))?;
        socket.set_read_timeout(Some(timeout))?;
        socket.bind(&SocketAddr::from((source, 0)).into())?;
        socket.connect_timeout(&SocketAddr::from((PUBLIC, PUBLIC_PORT)).into(), timeout)?;
        Ok(Self(socket))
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
}

pub fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}
