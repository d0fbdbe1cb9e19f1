//! The gateway's QUIC port, which two edges share during an upgrade.
//!
//! Each has a socket on it, and the kernel picks one by the sender's address. So every connection ID
//! starts with the tag of its edge, and an edge passes another's packets on, over a Unix socket. New
//! connections go to the edge that the agent steers to.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use quinn::udp::{RecvMeta, Transmit};
use quinn::{
    AsyncUdpSocket, ConnectionId, ConnectionIdGenerator, Runtime, TokioRuntime, UdpPoller,
};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::ReadBuf;
use tokio::net::UnixDatagram;

/// A client's first ID is longer.
const ID_BYTES: usize = 16;
/// A packet that is passed on ends with its sender's address, in IPv6 form, and port.
const TRAILER: usize = 18;

#[derive(Debug)]
pub struct SharedSocket {
    pub tag: u64,
    /// The tag of the edge that takes new connections.
    current: Arc<AtomicU64>,
    local: SocketAddr,
    udp: Arc<dyn AsyncUdpSocket>,
    incoming: UnixDatagram,
    outgoing: unix::UnixDatagram,
}

pub struct Tagged(pub u64);

impl SharedSocket {
    pub fn new(udp: UdpSocket, tag: u64, current: Arc<AtomicU64>) -> io::Result<Self> {
        let local = udp.local_addr()?;
        let outgoing = unix::UnixDatagram::bind_addr(&name(tag, local)?)?;
        outgoing.set_nonblocking(true)?;
        Ok(Self {
            tag,
            current,
            local,
            udp: TokioRuntime.wrap_udp_socket(udp)?,
            incoming: UnixDatagram::from_std(outgoing.try_clone()?)?,
            outgoing,
        })
    }

    /// Returns false if it is to be handled here. A packet for an edge that is gone then gets a reset.
    fn pass_on(&self, datagrams: &[u8], meta: &RecvMeta) -> bool {
        let owner = owner(datagrams).unwrap_or_else(|| self.current.load(Ordering::Relaxed));
        if owner == self.tag {
            return false;
        }
        let address = match meta.addr.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        datagrams.chunks(meta.stride.max(1)).all(|datagram| {
            let message = [datagram, &address.octets(), &meta.addr.port().to_be_bytes()].concat();
            let sent =
                name(owner, self.local).and_then(|it| self.outgoing.send_to_addr(&message, &it));
            sent.err()
                .is_none_or(|it| it.kind() == ErrorKind::WouldBlock)
        })
    }

    fn poll_passed_on(&self, cx: &mut Context, room: &mut [u8]) -> Poll<io::Result<RecvMeta>> {
        let mut buffer = ReadBuf::new(room);
        ready!(self.incoming.poll_recv(cx, &mut buffer))?;
        let mut meta = RecvMeta::default();
        if let Some((datagram, [address @ .., high, low])) =
            buffer.filled().split_last_chunk::<TRAILER>()
        {
            meta.addr = (
                Ipv6Addr::from(*address).to_canonical(),
                u16::from_be_bytes([*high, *low]),
            )
                .into();
            (meta.len, meta.stride, meta.dst_ip) =
                (datagram.len(), datagram.len(), Some(self.local.ip()));
        }
        Poll::Ready(Ok(meta))
    }
}

/// The tag in the destination's connection ID, unless the client has chosen that.
fn owner(packet: &[u8]) -> Option<u64> {
    let id = match packet {
        [first, rest @ ..] if first & 0x80 == 0 => rest,
        [_, _, _, _, _, length, rest @ ..] if usize::from(*length) == ID_BYTES => rest,
        _ => return None,
    };
    id.first_chunk().copied().map(u64::from_be_bytes)
}

fn name(tag: u64, local: SocketAddr) -> io::Result<unix::SocketAddr> {
    unix::SocketAddr::from_abstract_name(format!("smartnat-quic-{tag:x}-{local}"))
}

impl AsyncUdpSocket for SharedSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.udp.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.udp.try_send(transmit)
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(meta) = self.poll_passed_on(cx, &mut buffers[0])? {
            metas[0] = meta;
            return Poll::Ready(Ok(1));
        }
        let count = ready!(self.udp.poll_recv(cx, buffers, metas))?;
        for (buffer, meta) in buffers.iter().zip(&mut metas[..count]) {
            if self.pass_on(&buffer[..meta.len], meta) {
                meta.len = 0;
            }
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    fn max_transmit_segments(&self) -> usize {
        self.udp.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.udp.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.udp.may_fragment()
    }
}

impl ConnectionIdGenerator for Tagged {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut rest = fastrand::u64(..).to_be_bytes();
        let _ = SystemRandom::new().fill(&mut rest);
        ConnectionId::new([self.0.to_be_bytes(), rest].as_flattened())
    }

    fn cid_len(&self) -> usize {
        ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
