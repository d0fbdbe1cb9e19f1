//! A node, as the server knows it.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use ipnet::IpNet;

/// How long a node is online after it has asked for its netmap.
const ONLINE: Duration = Duration::from_secs(3);

/// A node belongs to a user or has tags, never both.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    /// A name without the `@`. The user is created if there is none.
    User(&'a str),
    Tags(&'a [&'a str]),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub id: u64,
    /// The hostname that it reports.
    pub name: String,
    /// Its label in MagicDNS, which is unique.
    pub given_name: String,
    pub addresses: Vec<IpAddr>,
    pub user: Option<String>,
    pub tags: Vec<String>,
    pub available: Vec<IpNet>,
    pub approved: Vec<IpNet>,
    /// The id of the pre-auth key that it last registered with.
    pub key: Option<usize>,
    /// Its WireGuard key, which also serves as its machine key.
    pub public_key: String,
    pub endpoint: Option<SocketAddr>,
    pub shields_up: bool,
    pub registrations: u32,
    /// Online without asking for its netmap.
    pub stays_online: bool,
    pub(super) last_seen: Option<Instant>,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.stays_online || self.last_seen.is_some_and(|it| it.elapsed() < ONLINE)
    }

    /// Those that are both advertised and approved.
    pub fn routes(&self) -> impl Iterator<Item = IpNet> {
        let available = self.available.iter().copied();
        available.filter(|it| self.approved.contains(it))
    }

    pub(super) fn own_prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().copied().map(IpNet::from)
    }
}
