//! One end of a stream. It behaves as a TCP socket does.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use smartnat_edge::TunnelStream;
use smartnat_edge::lock::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use super::frame::Kind;
use super::lane::{Lane, Turn};

/// A write of up to this size does not wait behind others' bulk.
const SMALL_WRITE: usize = 2048;
/// The most batches that the outbox takes from small writes, and from writers whose turn it is.
const MAX_BATCHES: usize = 4;
const MIN_SHARED: usize = 32 << 10;

pub struct Stream {
    lane: Arc<Mutex<Lane>>,
    id: u32,
    has_finished: bool,
    is_aborted: bool,
    /// Counts it among the session's open streams.
    _open: Option<watch::Receiver<()>>,
}

impl Stream {
    /// The lane has its slot.
    pub(super) fn new(lane: Arc<Mutex<Lane>>, id: u32, open: Option<watch::Receiver<()>>) -> Self {
        Self {
            lane,
            id,
            has_finished: false,
            is_aborted: false,
            _open: open,
        }
    }

    /// Returns whether the other end has taken the stream, once it has or never will.
    pub async fn accepted(&self) -> bool {
        std::future::poll_fn(|cx| match lock(&self.lane).slots.get_mut(&self.id) {
            Some(slot) if !slot.is_accepted && slot.end.is_none() => {
                slot.reader = Some(cx.waker().clone());
                Poll::Pending
            }
            slot => Poll::Ready(slot.is_some_and(|it| it.is_accepted)),
        })
        .await
    }

    /// How many of `wanted` bytes must now be sent. Their credit is spent.
    fn poll_room(
        &self,
        cx: &mut Context,
        lane: &mut Lane,
        wanted: usize,
    ) -> Poll<io::Result<usize>> {
        let slot = lane
            .slots
            .get_mut(&self.id)
            .ok_or(ErrorKind::NotConnected)?;
        if self.has_finished || matches!(slot.end, Some(Kind::Close | Kind::Reset)) {
            return Poll::Ready(Err(failure(lane.is_closed)));
        }
        let count = slot.credit.min(wanted.min(lane.batch) as u64) as usize;
        let must_wait = match wanted <= SMALL_WRITE || slot.turn == Turn::Given {
            true => lane.outbox.size() >= lane.batch * MAX_BATCHES,
            false => lane.outbox.size() >= lane.batch || !lane.blocked.is_empty(),
        };
        if wanted > 0 && (count == 0 || must_wait) {
            slot.writer = Some(cx.waker().clone());
            if count > 0 {
                match std::mem::replace(&mut slot.turn, Turn::Awaited) {
                    Turn::None => lane.blocked.push_back((self.id, count)),
                    Turn::Given => lane.blocked.push_front((self.id, count)),
                    Turn::Awaited => {}
                }
            }
            return Poll::Pending;
        }
        if slot.turn == Turn::Given {
            slot.turn = Turn::None;
        }
        slot.credit -= count as u64;
        slot.has_written = true;
        Poll::Ready(Ok(count))
    }
}

impl TunnelStream for Stream {
    fn abort(&mut self) {
        self.is_aborted = true;
    }

    fn take_chunk(&mut self) -> Option<BytesMut> {
        let mut lane = lock(&self.lane);
        let slot = lane.slots.get_mut(&self.id)?;
        let (chunk, credit) = slot.inbox.take()?;
        if let Some(credit) = credit {
            lane.send(Kind::Credit, self.id, &credit.to_be_bytes());
        }
        Some(chunk)
    }

    fn poll_write_shared(&mut self, cx: &mut Context, from: &Bytes) -> Poll<io::Result<usize>> {
        let lane = &mut *lock(&self.lane);
        let count = ready!(self.poll_room(cx, lane, from.len()))?;
        match count {
            0 => {}
            // A small piece would keep its whole buffer alive.
            1..MIN_SHARED => lane.send(Kind::Data, self.id, &from[..count]),
            _ => lane.send_shared(self.id, from.slice(..count)),
        }
        Poll::Ready(Ok(count))
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut lane = lock(&self.lane);
        let is_closed = lane.is_closed;
        let slot = lane
            .slots
            .get_mut(&self.id)
            .ok_or(ErrorKind::NotConnected)?;
        match slot.end {
            _ if !slot.inbox.is_empty() => {
                if let Some(credit) = slot.inbox.read(to) {
                    lane.send(Kind::Credit, self.id, &credit.to_be_bytes());
                }
            }
            Some(Kind::Reset) => return Poll::Ready(Err(failure(is_closed))),
            Some(_) => {}
            None => {
                slot.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, from: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(from)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        from: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let lane = &mut *lock(&self.lane);
        let count = ready!(self.poll_room(cx, lane, from.iter().map(|it| it.len()).sum()))?;
        let mut left = count;
        for part in from {
            let part = &part[..part.len().min(left)];
            left -= part.len();
            if !part.is_empty() {
                lane.send(Kind::Data, self.id, part);
            }
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// The lane sends by itself what was written.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_finished, true) {
            lock(&self.lane).send(Kind::Finish, self.id, &[]);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut lane = lock(&self.lane);
        match lane.slots.remove(&self.id).and_then(|it| it.end) {
            Some(Kind::Close | Kind::Reset) => {}
            Some(_) if self.has_finished => {}
            _ => lane.send(
                if self.is_aborted {
                    Kind::Reset
                } else {
                    Kind::Close
                },
                self.id,
                &[],
            ),
        }
    }
}

fn failure(is_session_closed: bool) -> io::Error {
    let why = match is_session_closed {
        true => "the tunnel's session has ended",
        false => "the other end of the tunnel has ended it; see its access log",
    };
    io::Error::new(ErrorKind::ConnectionReset, why)
}
