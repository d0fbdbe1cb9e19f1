//! The UDP sockets of BFD.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use anyhow::{Result, anyhow};
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt,
};
use smartnat_common::bfd::HOP_LIMIT;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;

use crate::hops;

const SOURCE_PORTS: RangeInclusive<u16> = 49_152..=65_535;

/// Receives for every session of one local address and port.
pub struct Listener(tokio::net::UdpSocket);

pub struct Datagram {
    pub from: IpAddr,
    pub hop_limit: Option<i32>,
    pub bytes: Vec<u8>,
}

impl Listener {
    /// It does not share the port, since two daemons would each get some of the packets.
    pub fn bind(local: SocketAddr) -> Result<Self> {
        Self::open(local).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => {
                    "stop the other BFD daemon on this node, such as FRR's bfdd or BIRD, or remove \
                     `bfd` from the BGPPeer"
                }
                _ => "check that sourceAddress is this node's",
            };
            anyhow!("BFD cannot listen on UDP {local}: {error}; {remedy}")
        })
    }

    fn open(local: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(local)?;
        socket.set_nonblocking(true)?;
        match local {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?,
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)?,
        }
        socket.try_into().map(Self)
    }

    /// It is ready again only for a later datagram, so read until none is left.
    pub fn poll_ready(&self, context: &mut Context) -> Poll<()> {
        self.0.poll_recv_ready(context).map(|_| {
            let clear = || Err::<(), _>(ErrorKind::WouldBlock.into());
            let _ = self.0.try_io(Interest::READABLE, clear);
        })
    }

    /// It asks the kernel, since after a freeze tokio may not yet know of what is waiting.
    pub fn receive(&self) -> Option<Datagram> {
        let mut bytes = [0; 256];
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let mut control = nix::cmsg_space!(libc::c_int);
        let (fd, flags) = (self.0.as_raw_fd(), MsgFlags::empty());
        let message = recvmsg::<SockaddrStorage>(fd, &mut parts, Some(&mut control), flags).ok()?;
        let hop_limit = message
            .cmsgs()
            .into_iter()
            .flatten()
            .find_map(|it| match it {
                ControlMessageOwned::Ipv4Ttl(it) | ControlMessageOwned::Ipv6HopLimit(it) => {
                    Some(it)
                }
                _ => None,
            });
        let (from, length) = (message.address?, message.bytes);
        let v4 = from.as_sockaddr_in().map(|it| it.ip().into());
        Some(Datagram {
            from: v4.or(from.as_sockaddr_in6().map(|it| it.ip().into()))?,
            hop_limit,
            bytes: bytes.get(..length)?.to_vec(),
        })
    }
}

/// The address that this node's packets to `router` leave from.
pub fn route_source(router: SocketAddr) -> io::Result<IpAddr> {
    let socket = Socket::new(Domain::for_address(router), Type::DGRAM, None)?;
    socket.connect(&router.into())?;
    Ok(UdpSocket::from(socket).local_addr()?.ip())
}

/// A session keeps its source port for life, so an adopted one has a `preferred` port.
pub fn sender(local: IpAddr, preferred: Option<u16>) -> io::Result<UdpSocket> {
    let draws = (0..64).map(|_| fastrand::u16(SOURCE_PORTS));
    let ports = preferred.into_iter().chain(draws);
    let choices: Vec<_> = ports.map(|port| SocketAddr::new(local, port)).collect();
    let socket = Socket::from(UdpSocket::bind(&choices[..])?);
    socket.set_nonblocking(true)?;
    hops::prepare(&socket, local, HOP_LIMIT)?;
    Ok(socket.into())
}
