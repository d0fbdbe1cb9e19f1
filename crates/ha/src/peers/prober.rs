//! Sends one peer the probes that its TC program reflects.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use smartnat_common::floating::{PROBE_LEN, PROBE_REPLY, PROBE_REQUEST};
use socket2::Type;

use super::sockets;

/// A socket keeps its source address, which the node may have lost. So one that gets no answer for so
/// many ticks is replaced.
const RENEW_AFTER: u32 = 20;
/// Bounds the work of one tick, whatever arrives.
const MOST_READS: usize = 64;

pub struct Prober {
    listen: SocketAddr,
    peer: SocketAddr,
    socket: Option<UdpSocket>,
    /// Only a host that sees a probe can answer it.
    nonce: [u8; 16],
    sent: u64,
    unanswered: u32,
}

impl Prober {
    pub fn new(listen: SocketAddr, peer: SocketAddr) -> Result<Self, getrandom::Error> {
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)?;
        Ok(Self {
            listen,
            peer,
            socket: None,
            nonce,
            sent: 0,
            unanswered: 0,
        })
    }

    /// Sends the next probe. Returns how many ticks ago the newest probe was sent that has been
    /// answered since the last call.
    pub fn tick(&mut self) -> Option<u32> {
        let age = self.newest_answer().map(|it| self.sent - it + 1);
        self.unanswered = if age.is_some() {
            0
        } else {
            self.unanswered + 1
        };
        if self.socket.is_none() || self.unanswered >= RENEW_AFTER {
            (self.socket, self.unanswered) = (self.open().ok(), 0);
        }
        self.sent += 1;
        let probe = [&PROBE_REQUEST[..], &self.nonce, &self.sent.to_be_bytes()].concat();
        if let Some(socket) = &self.socket {
            // A probe that cannot be sent is one that is not answered.
            let _ = socket.send(&probe);
        }
        age.and_then(|it| it.try_into().ok())
    }

    fn newest_answer(&self) -> Option<u64> {
        let (socket, mut newest) = (self.socket.as_ref()?, None);
        let mut datagram = [0; PROBE_LEN + 1];
        for _ in 0..MOST_READS {
            match socket.recv(&mut datagram) {
                Ok(length) => newest = newest.max(self.number(&datagram[..length])),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // An ICMP error about an earlier probe.
                Err(_) => {}
            }
        }
        newest
    }

    fn number(&self, answer: &[u8]) -> Option<u64> {
        let number = answer
            .strip_prefix(&PROBE_REPLY)?
            .strip_prefix(&self.nonce)?;
        Some(u64::from_be_bytes(number.try_into().ok()?)).filter(|it| *it <= self.sent)
    }

    fn open(&self) -> io::Result<UdpSocket> {
        let socket = sockets::toward(self.peer, self.listen, Type::DGRAM)?;
        socket.connect(&self.peer.into())?;
        Ok(socket.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_reflection_of_a_probe_counts_and_an_old_one_shows_its_age() {
        let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = peer.local_addr().unwrap();
        let mut prober = Prober::new(address, address).unwrap();
        assert_eq!(prober.tick(), None);
        let mut probe = [0; PROBE_LEN];
        let (_, from) = peer.recv_from(&mut probe).unwrap();
        let answer = [&PROBE_REPLY, &probe[8..]].concat();

        let mut random = fastrand::Rng::with_seed(7);
        peer.send_to(&probe, from).unwrap();
        for _ in 0..30 {
            let mut damaged = answer.clone();
            match random.bool() {
                true => damaged[random.usize(..31)] ^= random.u8(1..),
                false => damaged.truncate(random.usize(..32)),
            }
            peer.send_to(&damaged, from).unwrap();
        }
        assert_eq!(prober.tick(), None);
        peer.send_to(&answer, from).unwrap();
        assert_eq!(prober.tick(), Some(2));
    }
}
