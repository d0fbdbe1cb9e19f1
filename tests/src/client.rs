//! Real sockets that talk to an [`Echo`](crate::Echo) from a chosen address.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::echo::WHO;
use crate::{Netns, scaled};

const ANSWER: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

#[derive(Clone)]
pub struct Client {
    netns: Netns,
    source: SocketAddr,
    timeout: Duration,
}

/// A TCP connection that a pod has greeted.
#[derive(Debug)]
pub struct Stream {
    pub socket: TcpStream,
    pub pod: String,
}

/// A connected UDP socket, and so one flow.
#[derive(Debug)]
pub struct Datagrams {
    pub socket: UdpSocket,
}

impl Client {
    pub fn new(netns: &Netns, source: IpAddr) -> Self {
        Self {
            netns: netns.clone(),
            source: (source, 0).into(),
            timeout: scaled(ANSWER),
        }
    }

    pub fn source_port(mut self, port: u16) -> Self {
        self.source.set_port(port);
        self
    }

    /// How long its sockets wait for each answer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = scaled(timeout);
        self
    }

    /// Opens a new flow, and returns the name of the pod that answers.
    pub fn ask(&self, protocol: Protocol, server: impl Into<SocketAddr>) -> io::Result<String> {
        match protocol {
            Protocol::Tcp => Ok(self.tcp(server)?.pod),
            Protocol::Udp => self.udp(server)?.ask(),
        }
    }

    /// Whether a new flow gets nothing at all, not even a refusal. A slow machine is silent too,
    /// so check the pod's peers or the drop counter as well.
    pub fn is_ignored(&self, protocol: Protocol, server: impl Into<SocketAddr>) -> bool {
        let answer = self.clone().timeout(SILENCE).ask(protocol, server);
        answer
            .is_err_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock))
    }

    pub fn tcp(&self, server: impl Into<SocketAddr>) -> io::Result<Stream> {
        let socket = self.connect(server)?;
        let mut greeting = String::new();
        // Nothing follows the greeting until the client sends, so the buffer swallows nothing.
        BufReader::new(&socket).read_line(&mut greeting)?;
        let pod = greeting
            .strip_suffix('\n')
            .ok_or(ErrorKind::UnexpectedEof)?
            .to_owned();
        Ok(Stream { socket, pod })
    }

    /// A TCP connection to any kind of server.
    pub fn connect(&self, server: impl Into<SocketAddr>) -> io::Result<TcpStream> {
        let socket = self.bind(Type::STREAM)?;
        socket.connect_timeout(&server.into().into(), self.timeout)?;
        socket.set_tcp_nodelay(true)?;
        Ok(socket.into())
    }

    pub fn udp(&self, server: impl Into<SocketAddr>) -> io::Result<Datagrams> {
        let socket = self.bind(Type::DGRAM)?;
        socket.connect(&server.into().into())?;
        Ok(Datagrams {
            socket: socket.into(),
        })
    }

    fn bind(&self, kind: Type) -> io::Result<Socket> {
        let domain = Domain::for_address(self.source);
        let socket = self.netns.enter(|| Socket::new(domain, kind, None))?;
        socket.set_reuse_address(self.source.port() != 0)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        socket.bind(&self.source.into())?;
        Ok(socket)
    }
}

impl Stream {
    /// Sends `payload`, of any size, and fails unless the same bytes come back.
    pub fn echo(&self, payload: &[u8]) -> io::Result<()> {
        let mut reply = vec![0; payload.len()];
        // Writing everything first would stall once both directions' buffers are full.
        thread::scope(|scope| {
            let writer = scope.spawn(|| (&self.socket).write_all(payload));
            let read = (&self.socket).read_exact(&mut reply);
            writer.join().expect("the writer does not panic").and(read)
        })?;
        same(payload, &reply)
    }
}

impl Datagrams {
    /// The name of the pod that answers on this flow.
    pub fn ask(&self) -> io::Result<String> {
        String::from_utf8(self.exchange(WHO)?).map_err(io::Error::other)
    }

    /// Sends one datagram, and fails unless the same bytes come back.
    pub fn echo(&self, payload: &[u8]) -> io::Result<()> {
        same(payload, &self.exchange(payload)?)
    }

    /// As [`echo`](Self::echo), but skips replies that equal `stray`. Returns whether there were any.
    pub fn echo_past(&self, payload: &[u8], stray: &[u8]) -> io::Result<bool> {
        let mut reply = self.exchange(payload)?;
        let has_stray = reply == stray;
        while reply == stray {
            reply = self.receive()?;
        }
        same(payload, &reply).map(|()| has_stray)
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.socket.send(request)?;
        self.receive()
    }

    fn receive(&self) -> io::Result<Vec<u8>> {
        let mut reply = vec![0; 1 << 16];
        let length = self.socket.recv(&mut reply)?;
        reply.truncate(length);
        Ok(reply)
    }
}

fn same(sent: &[u8], received: &[u8]) -> io::Result<()> {
    if sent == received {
        return Ok(());
    }
    let agreeing = sent
        .iter()
        .zip(received)
        .take_while(|(a, b)| a == b)
        .count();
    let (sent, received) = (sent.len(), received.len());
    let message =
        format!("sent {sent} bytes and got {received}, which differ from byte {agreeing}");
    Err(io::Error::new(ErrorKind::InvalidData, message))
}
