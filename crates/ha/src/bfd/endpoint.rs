//! One BFD session with its socket and its entry in the program's map.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use fastrand::Rng;
use smartnat_common::bfd::{BfdKey, BfdSession, Control, HOP_LIMIT, SINGLE_HOP_PORT};
use smartnat_core::floating::Bfd;
use smartnat_dataplane::BfdReflector;

use super::packet;
use super::session::Session;
use super::socket::{self, Datagram};

const GOODBYES: usize = 3;

pub struct Endpoint {
    pub session: Session,
    pub local: SocketAddr,
    pub router: SocketAddr,
    socket: UdpSocket,
    source_port: u16,
}

pub fn key(local: IpAddr, router: SocketAddr) -> BfdKey {
    BfdKey {
        router: router.ip().into(),
        local: local.into(),
        port: router.port().into(),
    }
}

impl Endpoint {
    pub fn open(
        local: IpAddr,
        router: SocketAddr,
        config: Bfd,
        reflector: &BfdReflector,
        now: u64,
    ) -> Result<Self> {
        let mut session = Session::new(config, Rng::with_seed(getrandom::u64()?));
        let entry = reflector.get(&key(local, router))?;
        if let Some(entry) = &entry {
            session.adopt(entry, now);
        }
        let socket = socket::sender(local, entry.map(|it| it.source_port))
            .with_context(|| format!("BFD cannot bind a port from 49152 up on {local}"))?;
        Ok(Self {
            session,
            local: SocketAddr::new(local, router.port()),
            router,
            source_port: socket.local_addr()?.port(),
            socket,
        })
    }

    pub fn key(&self) -> BfdKey {
        key(self.local.ip(), self.router)
    }

    /// The error is the cause and the remedy.
    pub fn receive(&mut self, datagram: &Datagram, now: u64) -> Result<(), &'static str> {
        if self.router.port() == SINGLE_HOP_PORT && datagram.hop_limit != Some(HOP_LIMIT.into()) {
            return Err(
                "a BFD packet came with a TTL under 255; for a router on another link, \
                        set ebgpMultiHop, and multihop on the router",
            );
        }
        self.session.receive(&packet::read(&datagram.bytes)?, now)
    }

    /// Runs the session, and brings the program's entry in line with it.
    pub fn step(&mut self, reflector: &mut BfdReflector, now: u64) -> Result<()> {
        let key = self.key();
        let entry = reflector.get(&key);
        if let Ok(Some(entry)) = &entry {
            self.session.observe(entry);
        }
        while let Some(packet) = self.session.poll(now) {
            self.send(&packet);
        }
        match (entry?, self.session.reflection(self.source_port)) {
            (Some(old), Some(new)) if is_current(&old, &new) => Ok(()),
            (_, Some(new)) => reflector.set(&key, &new),
            (Some(_), None) => reflector.remove(&key),
            (None, None) => Ok(()),
        }
    }

    /// Remove the program's entry first, or it would contradict this.
    pub fn close(mut self) {
        let packet = self.session.goodbye();
        (0..GOODBYES).for_each(|_| self.send(&packet));
    }

    /// A packet that cannot be sent is a lost one, which is what BFD detects.
    fn send(&self, packet: &Control) {
        let _ = self.socket.send_to(bytemuck::bytes_of(packet), self.router);
    }
}

/// Compares the fields that the agent owns.
pub fn is_current(old: &BfdSession, new: &BfdSession) -> bool {
    let owned = |it: &BfdSession| {
        let discriminators = (it.local_discriminator, it.remote_discriminator);
        (discriminators, it.interval, it.source_port, it.multiplier)
    };
    owned(old) == owned(new)
}
