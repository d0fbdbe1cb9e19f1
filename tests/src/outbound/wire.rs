//! One end of a session whose every frame a test writes.
//!
//! It shares no code with smartnat, so it also holds the protocol to its first version.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::wait::scaled;

const CONTROL: u32 = 0;
/// Pings never stop, so without this a test that waits in vain would hang.
const LIFETIME: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
pub enum Frame {
    Data = 0,
    Open = 1,
    Accept = 2,
    Finish = 4,
    Close = 5,
    Reset = 6,
    Ping = 7,
    Pong = 8,
    /// No release has it.
    Unknown = 200,
}

/// It grants no credit, so each stream carries at most its first window.
pub struct Wire<S> {
    tls: S,
    deadline: Instant,
    streams: HashMap<u32, Received>,
    /// The streams that the other end has opened, with their payloads.
    opened: Vec<(u32, Value)>,
}

#[derive(Default)]
struct Received {
    data: Vec<u8>,
    is_reset: bool,
    has_ended: bool,
}

impl<S: Read + Write> Wire<S> {
    pub fn new(tls: S) -> Self {
        Self {
            tls,
            deadline: Instant::now() + scaled(LIFETIME),
            streams: HashMap::new(),
            opened: Vec::new(),
        }
    }

    #[track_caller]
    pub fn send(&mut self, kind: Frame, stream: u32, payload: &[u8]) {
        let length = &(payload.len() as u32).to_be_bytes()[1..];
        let frame = [&[kind as u8], length, &stream.to_be_bytes(), payload].concat();
        (self.tls.write_all(&frame).and_then(|()| self.tls.flush())).expect("send a frame");
    }

    /// Sends a message on the control stream.
    #[track_caller]
    pub fn say(&mut self, kind: &str, value: Value) {
        let text = json!({"type": kind, "value": value}).to_string();
        let message = [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        self.send(Frame::Data, CONTROL, &message);
    }

    /// Skips messages until one of this kind comes, and returns its value.
    #[track_caller]
    pub fn hear(&mut self, kind: &str) -> Value {
        loop {
            let length = self.take(CONTROL, 4).try_into().expect("four bytes");
            let text = self.take(CONTROL, u32::from_be_bytes(length) as usize);
            let mut message: Value = serde_json::from_slice(&text).expect("a message is JSON");
            if message["type"] == kind {
                return message["value"].take();
            }
            assert_ne!(message["type"], "refused", "{message}");
        }
    }

    /// Waits for a stream from the other end, and accepts it.
    #[track_caller]
    pub fn accept(&mut self) -> (u32, Value) {
        while self.opened.is_empty() {
            self.receive();
        }
        let (stream, payload) = self.opened.remove(0);
        self.send(Frame::Accept, stream, &[]);
        (stream, payload)
    }

    /// The next `count` bytes of a stream.
    #[track_caller]
    pub fn take(&mut self, stream: u32, count: usize) -> Vec<u8> {
        loop {
            let received = self.streams.entry(stream).or_default();
            if received.data.len() >= count {
                return received.data.drain(..count).collect();
            }
            assert!(!received.has_ended, "stream {stream} has ended early");
            self.receive();
        }
    }

    /// The rest of a stream, or `None` if it is reset.
    #[track_caller]
    pub fn rest(&mut self, stream: u32) -> Option<String> {
        while !self.streams.entry(stream).or_default().has_ended {
            self.receive();
        }
        let received = &self.streams[&stream];
        (!received.is_reset).then(|| String::from_utf8_lossy(&received.data).into())
    }

    #[track_caller]
    fn receive(&mut self) {
        assert!(
            Instant::now() < self.deadline,
            "gave up waiting for a frame"
        );
        let mut header = [0; 8];
        self.tls.read_exact(&mut header).expect("read a header");
        let [kind, a, b, c, stream @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.tls.read_exact(&mut payload).expect("read a payload");
        let (stream, is) = (u32::from_be_bytes(stream), |it: Frame| kind == it as u8);
        if is(Frame::Ping) {
            self.send(Frame::Pong, stream, &[]);
        } else if is(Frame::Open) {
            let payload = serde_json::from_slice(&payload).expect("an opening is JSON");
            self.opened.push((stream, payload));
        } else if is(Frame::Data) {
            self.streams.entry(stream).or_default().data.extend(payload);
        } else if is(Frame::Finish) || is(Frame::Close) || is(Frame::Reset) {
            let received = self.streams.entry(stream).or_default();
            (received.has_ended, received.is_reset) = (true, is(Frame::Reset));
        }
    }
}
