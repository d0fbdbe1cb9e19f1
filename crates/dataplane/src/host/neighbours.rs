//! Notices when a neighbour changes its MAC or becomes unreachable, since flows cache that MAC.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use crate::netlink::{Attributes, Request, word};

/// The size of `ndmsg`.
pub const HEADER: usize = 12;

/// Each neighbour's MAC. The kernel's limit on its neighbour table bounds the size.
#[derive(Default)]
pub struct Neighbours(HashMap<(u32, IpAddr), Vec<u8>>);

pub struct Entry {
    /// The interface and the address.
    pub key: (u32, IpAddr),
    /// The kernel omits it while the entry is not valid.
    pub mac: Option<Vec<u8>>,
    pub state: u16,
}

impl Neighbours {
    pub fn load() -> io::Result<Self> {
        let valid = list()?.into_iter().filter_map(|it| Some((it.key, it.mac?)));
        Ok(Self(valid.collect()))
    }

    /// Returns whether a MAC that was valid no longer is.
    pub fn update(&mut self, entry: Entry) -> bool {
        match entry.mac {
            Some(mac) => (self.0.insert(entry.key, mac.clone())).is_some_and(|old| old != mac),
            None => self.remove(&entry),
        }
    }

    pub fn remove(&mut self, entry: &Entry) -> bool {
        self.0.remove(&entry.key).is_some()
    }
}

pub fn list() -> io::Result<Vec<Entry>> {
    let request = Request::route(libc::RTM_GETNEIGH, &[0; HEADER]);
    request.dump(|entries: &mut Vec<_>, payload| read(payload).map(|it| entries.extend(it)))
}

/// `None` for a multicast address, and for an entry of a bridge's forwarding database.
pub fn read(payload: &[u8]) -> io::Result<Option<Entry>> {
    let (header, attributes) = Attributes::after::<HEADER>(payload)?;
    let is_ip = matches!(header[0].into(), libc::AF_INET | libc::AF_INET6);
    let address = (attributes.ip(libc::NDA_DST)).filter(|it| is_ip && !it.is_multicast());
    Ok(address.map(|address| Entry {
        key: (word(header, 4), address),
        mac: attributes.get(libc::NDA_LLADDR).map(<[u8]>::to_vec),
        state: u16::from_ne_bytes([header[8], header[9]]),
    }))
}
