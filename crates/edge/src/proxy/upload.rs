//! The body of a request. Its start is kept, so that it can be sent to another pod.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits::{MAX_REPLAY_BYTES, MAX_SIGNED_BODY};
use crate::reason::{Reason, Refusal};
use crate::wire::channel::{Channel, Error, Frame, Length};

/// Tiny frames would otherwise cost far more memory than they have bytes.
const MAX_KEPT_FRAMES: usize = 256;

pub struct Upload {
    pub length: Length,
    pub received: u64,
    limit: u64,
    /// All frames so far. `None` once they were too many.
    kept: Option<Vec<Frame>>,
    /// How many of them the present attempt has had.
    replayed: usize,
    /// The room that a body takes which was read whole.
    permits: Vec<OwnedSemaphorePermit>,
}

impl Upload {
    pub fn new(length: Length) -> Self {
        Self {
            length,
            received: 0,
            limit: u64::MAX,
            kept: Some(Vec::new()),
            replayed: 0,
            permits: Vec::new(),
        }
    }

    /// The rest of an upgraded or relayed connection.
    pub fn tunnel() -> Self {
        Self {
            kept: None,
            ..Self::new(Length::Unknown)
        }
    }

    pub fn restrict(&mut self, limit: Option<u64>) -> Result<(), Refusal> {
        self.limit = self.limit.min(limit.unwrap_or(u64::MAX));
        match self.length {
            Length::Known(length) if length > self.limit => Err(too_large(self.limit)),
            _ => Ok(()),
        }
    }

    /// Starts over, and returns whether that is still possible.
    pub fn rewind(&mut self) -> bool {
        self.replayed = 0;
        self.kept.is_some()
    }

    /// There will be no other attempt.
    pub fn commit(&mut self) {
        self.kept.take_if(|kept| self.replayed == kept.len());
    }

    pub fn poll_next(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Channel,
    ) -> Poll<Result<Frame, Refusal>> {
        if let Some(frame) = self.kept.as_ref().and_then(|it| it.get(self.replayed)) {
            self.replayed += 1;
            return Poll::Ready(Ok(frame.clone()));
        }
        let frame = ready!(self.poll_client(cx, client))?;
        let is_small = self.received <= MAX_REPLAY_BYTES as u64;
        self.kept
            .take_if(|it| !is_small || it.len() >= MAX_KEPT_FRAMES);
        if let Some(kept) = &mut self.kept {
            kept.push(frame.clone());
            self.replayed += 1;
        }
        Poll::Ready(Ok(frame))
    }

    /// Reads all of it, before any was sent on. Each byte takes a permit of all `rooms`. After an
    /// error, the request must not be forwarded.
    pub async fn read_whole(
        &mut self,
        client: &mut dyn Channel,
        rooms: [&Arc<Semaphore>; 3],
    ) -> Result<Bytes, Refusal> {
        if let Some([Frame::Last(whole)]) = self.kept.as_deref() {
            return Ok(whole.clone());
        }
        self.restrict(Some(MAX_SIGNED_BODY as u64))?;
        let (mut whole, mut is_complete) = (BytesMut::new(), self.length == Length::Empty);
        while !is_complete {
            let frame = poll_fn(|cx| self.poll_client(cx, client)).await?;
            for (index, room) in rooms.iter().enumerate() {
                let permit = (*room)
                    .clone()
                    .try_acquire_many_owned(frame.data().len() as u32);
                let permit = permit.map_err(|_| Reason::TooManyBodies)?;
                match self.permits.get_mut(index) {
                    Some(held) => held.merge(permit),
                    None => self.permits.push(permit),
                }
            }
            whole.extend_from_slice(frame.data());
            is_complete = frame.is_end();
        }
        let whole = whole.freeze();
        self.kept = Some(vec![Frame::Last(whole.clone())]);
        Ok(whole)
    }

    fn poll_client(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Channel,
    ) -> Poll<Result<Frame, Refusal>> {
        let frame = ready!(client.poll_recv(cx)).map_err(blame_client)?;
        self.received += frame.data().len() as u64;
        Poll::Ready(match frame {
            _ if self.received > self.limit => Err(too_large(self.limit)),
            // No policy has seen them, and some servers add them to the headers.
            Frame::Trailers(_) => Ok(Frame::END),
            frame => Ok(frame),
        })
    }
}

pub fn blame_client(error: Error) -> Refusal {
    match error {
        Error::Malformed(why) => Reason::BadRequest.because(why),
        Error::HeadTooLarge => Reason::HeadTooLarge.into(),
        Error::TargetTooLong => Reason::TargetTooLong.into(),
        Error::Io(_) | Error::Http2(_) | Error::Closed => Reason::ClientLeft.into(),
    }
}

fn too_large(limit: u64) -> Refusal {
    Reason::BodyTooLarge.because(format!("the limit is {limit} bytes"))
}
