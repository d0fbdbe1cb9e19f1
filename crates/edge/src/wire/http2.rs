//! The two bodies of an HTTP/2 stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{RecvStream, SendStream};

use super::channel::{Channel, Error, Frame};

/// Each half is `None` until its head has passed.
#[derive(Default)]
pub struct Bodies {
    pub incoming: Option<RecvStream>,
    pub outgoing: Option<SendStream<Bytes>>,
    /// h2 would buffer without limit, so data waits here until the peer has room.
    waiting: Option<Frame>,
    frames_sent: u64,
}

impl Bodies {
    pub fn new(incoming: Option<RecvStream>, outgoing: Option<SendStream<Bytes>>) -> Self {
        Self {
            incoming,
            outgoing,
            ..Self::default()
        }
    }

    fn pass_on(&mut self, frame: Frame) -> Result<(), Error> {
        let outgoing = self.outgoing.as_mut().ok_or(Error::Closed)?;
        self.frames_sent += 1;
        Ok(match frame {
            Frame::Data(data) => outgoing.send_data(data, false),
            Frame::Last(data) => outgoing.send_data(data, true),
            Frame::Trailers(trailers) => outgoing.send_trailers(*trailers),
        }?)
    }
}

impl Channel for Bodies {
    fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Frame, Error>> {
        let Some(incoming) = &mut self.incoming else {
            return Poll::Ready(Ok(Frame::END));
        };
        let frame = match ready!(incoming.poll_data(cx)).transpose()? {
            Some(data) => {
                incoming.flow_control().release_capacity(data.len())?;
                match incoming.is_end_stream() {
                    true => Frame::Last(data),
                    false => Frame::Data(data),
                }
            }
            None => match ready!(incoming.poll_trailers(cx))? {
                Some(trailers) => Frame::Trailers(trailers.into()),
                None => Frame::END,
            },
        };
        self.incoming.take_if(|_| frame.is_end());
        Poll::Ready(Ok(frame))
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        if let (Some(_), Some(outgoing)) = (&self.waiting, &mut self.outgoing) {
            outgoing.reserve_capacity(1);
            while outgoing.capacity() == 0 {
                ready!(outgoing.poll_capacity(cx)).ok_or(Error::Closed)??;
            }
        }
        Poll::Ready(self.waiting.take().map_or(Ok(()), |it| self.pass_on(it)))
    }

    fn send(&mut self, frame: Frame) -> Result<(), Error> {
        if self.frames_sent == 0 || frame.data().is_empty() {
            return self.pass_on(frame);
        }
        self.waiting = Some(frame);
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.poll_ready(cx)
    }

    fn progress(&self) -> u64 {
        self.frames_sent
    }
}
