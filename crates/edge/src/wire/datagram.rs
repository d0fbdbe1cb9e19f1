//! One UDP flow as a byte stream, so that it is relayed like a connection. Each datagram follows its
//! length, in two bytes.

use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use crate::wait::Timer;

/// A flow ends when it has been silent in both directions for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub trait Datagrams: Send + Unpin {
    /// Appends one datagram with [`put`]. Appending none ends the flow.
    fn poll_recv(&mut self, cx: &mut Context, to: &mut BytesMut) -> Poll<io::Result<()>>;

    fn poll_send(&mut self, cx: &mut Context, datagram: &[u8]) -> Poll<io::Result<()>>;
}

pub struct Framed<T> {
    flow: T,
    received: BytesMut,
    /// The start of the next datagram to send.
    unsent: BytesMut,
    timer: Timer,
    idle_at: Instant,
}

/// No UDP payload is too long for two bytes.
pub fn put(to: &mut BytesMut, datagram: &[u8]) {
    if let Ok(length) = u16::try_from(datagram.len()) {
        to.put_u16(length);
        to.put_slice(datagram);
    }
}

/// A socket for one flow to `upstream`.
pub async fn connect(upstream: SocketAddr) -> io::Result<Framed<UdpSocket>> {
    let any = match upstream {
        SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
    };
    let socket = UdpSocket::bind(any).await?;
    socket.connect(upstream).await?;
    Ok(Framed::new(socket))
}

impl<T: Datagrams> Framed<T> {
    pub fn new(flow: T) -> Self {
        Self {
            flow,
            received: BytesMut::new(),
            unsent: BytesMut::new(),
            timer: Timer::default(),
            idle_at: Instant::now() + IDLE_TIMEOUT,
        }
    }

    fn poll_send_whole(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while let Some((length, rest)) = self.unsent.split_first_chunk()
            && let Some(datagram) = rest.get(..u16::from_be_bytes(*length).into())
        {
            ready!(self.flow.poll_send(cx, datagram))?;
            self.unsent.advance(2 + datagram.len());
            self.idle_at = Instant::now() + IDLE_TIMEOUT;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Datagrams> AsyncRead for Framed<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.received.is_empty() {
            if this.idle_at <= Instant::now()
                || this.flow.poll_recv(cx, &mut this.received)?.is_pending()
            {
                return this.timer.poll_until(cx, this.idle_at).map(Ok);
            }
            this.idle_at = Instant::now() + IDLE_TIMEOUT;
        }
        let count = this.received.len().min(to.remaining());
        to.put_slice(&this.received[..count]);
        this.received.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: Datagrams> AsyncWrite for Framed<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, from: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.poll_send_whole(cx))?;
        this.unsent.put_slice(from);
        Poll::Ready(Ok(from.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().poll_send_whole(cx)
    }

    /// UDP has no half-close, so this ends both directions.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_send_whole(cx))?;
        this.idle_at = Instant::now();
        cx.waker().wake_by_ref();
        Poll::Ready(Ok(()))
    }
}

impl Datagrams for UdpSocket {
    fn poll_recv(&mut self, cx: &mut Context, to: &mut BytesMut) -> Poll<io::Result<()>> {
        let mut room = [MaybeUninit::uninit(); 1 << 16];
        let mut datagram = ReadBuf::uninit(&mut room);
        ready!(UdpSocket::poll_recv(self, cx, &mut datagram))?;
        put(to, datagram.filled());
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context, datagram: &[u8]) -> Poll<io::Result<()>> {
        UdpSocket::poll_send(self, cx, datagram).map_ok(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    impl Datagrams for VecDeque<Vec<u8>> {
        fn poll_recv(&mut self, _: &mut Context, to: &mut BytesMut) -> Poll<io::Result<()>> {
            self.pop_front().into_iter().for_each(|it| put(to, &it));
            Poll::Ready(Ok(()))
        }

        fn poll_send(&mut self, _: &mut Context, datagram: &[u8]) -> Poll<io::Result<()>> {
            self.push_back(datagram.to_vec());
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn datagrams_stay_whole_wherever_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..50 {
            let lengths = [0, 1, 255, 256, 4000, 65_507];
            let sent: VecDeque<_> = (0..8)
                .map(|_| vec![random.u8(..); random.choice(lengths).unwrap()])
                .collect();
            let (mut from, mut to) = (Framed::new(sent.clone()), Framed::new(VecDeque::new()));
            let mut buffer = [0; 5000];
            while let count @ 1.. = from
                .read(&mut buffer[..random.usize(1..5000)])
                .await
                .unwrap()
            {
                to.write_all(&buffer[..count]).await.unwrap();
            }
            to.flush().await.unwrap();
            assert!(to.flow == sent);
        }
    }
}
