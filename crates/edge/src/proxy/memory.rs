//! A client that is the edge itself: it sends no body, and keeps the response.

use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::{Response, response};

use crate::limits::MAX_FETCH_BYTES;
use crate::wire::channel::{Channel, Departure, Downstream, Error, Frame, Length};

#[derive(Default)]
pub struct Collector {
    head: Option<response::Parts>,
    body: BytesMut,
}

impl Collector {
    pub fn into_response(self) -> Option<Response<Bytes>> {
        Some(Response::from_parts(self.head?, self.body.freeze()))
    }
}

impl Channel for Collector {
    fn poll_recv(&mut self, _: &mut Context) -> Poll<Result<Frame, Error>> {
        Poll::Ready(Ok(Frame::END))
    }

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, frame: Frame) -> Result<(), Error> {
        if self.body.len() + frame.data().len() > MAX_FETCH_BYTES {
            return Err(Error::Malformed("the response is larger than 1 MiB"));
        }
        self.body.extend_from_slice(frame.data());
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn progress(&self) -> u64 {
        0
    }
}

impl Downstream for Collector {
    fn send_head(&mut self, head: response::Parts, _: Length) -> Result<(), Error> {
        self.head = Some(head);
        Ok(())
    }

    fn poll_departure(&mut self, _: &mut Context) -> Poll<Departure> {
        Poll::Pending
    }

    fn frame_size(&self) -> usize {
        64 * 1024
    }
}
