//! The frames that wait to be sent on one lane. Bulk stays in its writer's buffer until it is encrypted.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::frame::{self, Kind};

#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Bytes>,
    /// What follows the pieces.
    tail: BytesMut,
    size: usize,
}

impl Outbox {
    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn put(&mut self, kind: Kind, stream: u32, payload: &[u8]) {
        let header = frame::header(kind, stream, payload.len());
        self.size += header.len() + payload.len();
        self.tail.extend_from_slice(&header);
        self.tail.extend_from_slice(payload);
    }

    pub fn put_shared(&mut self, stream: u32, data: Bytes) {
        let header = frame::header(Kind::Data, stream, data.len());
        self.size += header.len() + data.len();
        self.tail.extend_from_slice(&header);
        self.pieces.extend([self.tail.split().freeze(), data]);
    }

    /// Moves it all to `to`, which is empty, and returns the size.
    pub fn take(&mut self, to: &mut VecDeque<Bytes>) -> usize {
        std::mem::swap(&mut self.pieces, to);
        if !self.tail.is_empty() {
            to.push_back(std::mem::take(&mut self.tail).freeze());
        }
        std::mem::take(&mut self.size)
    }
}
