//! Long-lived flows whose every message carries the stream's number and its own.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use super::{Shared, Traffic};
use crate::{FAMILIES, Lab, scaled};

/// How many messages are in flight at once. They fit in any socket's buffer.
const BATCH: usize = 20;
const STALL: Duration = Duration::from_secs(30);
/// A datagram that takes longer is followed by the next, and may still arrive.
const LATE: Duration = Duration::from_secs(1);
const LONGEST: usize = 1200;

pub struct Streams(Vec<Numbered>);

struct Numbered {
    id: u32,
    socket: Socket,
    next: u32,
    unanswered: BTreeSet<u32>,
}

enum Socket {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Streams {
    pub fn open(lab: &Lab, count: usize) -> Self {
        let open = |id: usize| {
            let family = FAMILIES[id % 2];
            let client = lab.from(family.allowed).timeout(STALL);
            let server = (family.public, Traffic::STREAM_PORT);
            let socket = if id % 4 < 2 {
                Socket::Tcp(client.tcp(server)?.socket)
            } else {
                let flow = client.udp(server)?;
                flow.ask()?;
                flow.socket.set_read_timeout(Some(scaled(LATE)))?;
                Socket::Udp(flow.socket)
            };
            io::Result::Ok(Numbered {
                id: id as u32,
                socket,
                next: 0,
                unanswered: BTreeSet::new(),
            })
        };
        let opened = (0..count)
            .map(|id| open(id).unwrap_or_else(|error| panic!("stream {id} did not open: {error}")));
        Self(opened.collect())
    }

    pub fn run(mut self, shared: &Shared) {
        let mut gaps = 0;
        if let Err(fault) = self.exchange(shared, &mut gaps) {
            return shared.fault(fault);
        }
        for stream in &mut self.0 {
            while !stream.unanswered.is_empty() && stream.receive().is_ok() {}
        }
        self.count_gaps(shared, &mut gaps);
    }

    /// `counted` is the streams' part of the tally. It falls when a late datagram arrives.
    fn count_gaps(&self, shared: &Shared, counted: &mut u64) {
        let gaps = self.0.iter().map(|it| it.unanswered.len() as u64).sum();
        let mut tally = shared.tally();
        tally.gaps = tally.gaps + gaps - std::mem::replace(counted, gaps);
    }

    fn exchange(&mut self, shared: &Shared, gaps: &mut u64) -> Result<(), String> {
        loop {
            for batch in self.0.chunks_mut(BATCH) {
                if !shared.pace(5) {
                    return Ok(());
                }
                for stream in batch.iter_mut() {
                    stream.send().map_err(|error| stream.describe(&error))?;
                }
                for stream in batch {
                    let length = stream.answer().map_err(|error| stream.describe(&error))?;
                    let mut tally = shared.tally();
                    tally.messages += 1;
                    tally.bytes += length as u64;
                }
            }
            self.count_gaps(shared, gaps);
            shared.tally().rounds += 1;
        }
    }
}

impl Numbered {
    fn message(&self, number: u32) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(u64::from(self.id) << 32 | u64::from(number));
        let mut message = [number, self.id]
            .map(u32::to_be_bytes)
            .concat()
            .repeat(LONGEST / 8);
        message.truncate(random.usize(16..=LONGEST));
        random.fill(&mut message[8..16]);
        message
    }

    fn send(&mut self) -> io::Result<()> {
        let message = self.message(self.next);
        self.unanswered.insert(self.next);
        self.next += 1;
        match &mut self.socket {
            Socket::Tcp(socket) => socket.write_all(&message),
            Socket::Udp(socket) => socket.send(&message).map(drop),
        }
    }

    /// Waits until the newest message has come back, and returns its length.
    fn answer(&mut self) -> io::Result<usize> {
        let mut tries = match self.socket {
            Socket::Tcp(_) => 0,
            Socket::Udp(_) => STALL.as_secs() / LATE.as_secs(),
        };
        loop {
            match self.receive() {
                Ok(length) if !self.unanswered.contains(&(self.next - 1)) => return Ok(length),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && tries > 0 => {
                    tries -= 1;
                    self.send()?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn receive(&mut self) -> io::Result<usize> {
        let mut reply = vec![0; LONGEST + 1];
        let length = match &self.socket {
            Socket::Udp(socket) => socket.recv(&mut reply)?,
            Socket::Tcp(socket) => {
                let length = self.message(self.next - 1).len();
                (&*socket).read_exact(&mut reply[..length])?;
                length
            }
        };
        let number = u32::from_be_bytes([reply[0], reply[1], reply[2], reply[3]]);
        if reply[..length] != self.message(number) || !self.unanswered.remove(&number) {
            return Err(io::Error::other("a corrupt, foreign or repeated message"));
        }
        Ok(length)
    }

    fn describe(&self, error: &io::Error) -> String {
        let (protocol, address) = match &self.socket {
            Socket::Tcp(socket) => ("TCP", socket.local_addr()),
            Socket::Udp(socket) => ("UDP", socket.local_addr()),
        };
        let (id, sent) = (self.id, self.next);
        format!("{protocol} stream {id} from {address:?}, after {sent} messages: {error}")
    }
}
