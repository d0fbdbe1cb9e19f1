//! The edge's listening sockets, in the pinned sockmap.
//!
//! The map does not keep a socket open. With its last descriptor, the kernel takes it out of the map,
//! and connections are refused.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use smartnat_common::maps;
use socket2::{Protocol, SockRef};

use crate::pins::Pins;

pub struct Listeners(maps::handle::LISTENERS);

impl Listeners {
    pub fn open(pins: &Pins) -> Result<Self> {
        pins.map(maps::LISTENERS).map(Self)
    }

    /// Whether a socket takes the connections to addresses of this one's family.
    pub fn has(&self, family: IpAddr) -> bool {
        self.has_entry(family.is_ipv6().into())
    }

    /// For IPv4 and for IPv6.
    pub(crate) fn families(&self) -> [bool; 2] {
        [0, 1].map(|index| self.has_entry(index))
    }

    /// Changes nothing unless every socket is fit. A family without a socket loses its entry.
    pub(crate) fn set(&mut self, sockets: &[OwnedFd]) -> Result<()> {
        let mut by_family = [None; 2];
        for socket in sockets {
            let is_ipv6 =
                is_ipv6(socket).context("the edge must hand over listening TCP sockets")?;
            // Each connection inherits this, and holds the public port. Without it, a server of the
            // host could not bind that port for its other addresses.
            SockRef::from(socket).set_reuse_address(true)?;
            let earlier = by_family[usize::from(is_ipv6)].replace(socket);
            ensure!(
                earlier.is_none(),
                "the edge must hand over at most one listener for each address family"
            );
        }
        for (index, socket) in (0..).zip(by_family) {
            let outcome = match socket {
                Some(socket) => {
                    let descriptor = u64::from(socket.as_raw_fd().cast_unsigned());
                    self.0.0.insert(index, descriptor, 0)
                }
                // Removing fails if the entry is empty.
                None => (self.0.0.remove(&index)).or_else(|error| match self.has_entry(index) {
                    true => Err(error),
                    false => Ok(()),
                }),
            };
            outcome.with_context(|| format!("cannot write to {}", maps::LISTENERS))?;
        }
        Ok(())
    }

    fn has_entry(&self, index: u32) -> bool {
        self.0.0.get(&index, 0).is_ok()
    }
}

/// Fails unless it is a listening TCP socket.
fn is_ipv6(socket: &OwnedFd) -> Result<bool> {
    let socket = SockRef::from(socket);
    ensure!(socket.protocol()? == Some(Protocol::TCP), "one is not TCP");
    ensure!(socket.is_listener()?, "one does not listen");
    Ok(socket.local_addr()?.is_ipv6())
}
