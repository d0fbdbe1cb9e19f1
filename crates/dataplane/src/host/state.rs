//! A cache of the node's network state, and the netlink events that invalidate it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;

use anyhow::{Context, Error, Result, anyhow};
use futures::channel::mpsc::UnboundedReceiver;
use futures::{FutureExt, StreamExt};
use rtnetlink::packet_core::{NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rtnetlink::sys::SocketAddr;
use rtnetlink::{Handle, MulticastGroup};

use super::addresses::{self, Address};
use super::links::{self, Kind, Link};
use super::neighbours::Neighbours;
use super::routes::Routes;

const GROUPS: [MulticastGroup; 8] = [
    MulticastGroup::Link,
    MulticastGroup::Neigh,
    MulticastGroup::Ipv4Ifaddr,
    MulticastGroup::Ipv6Ifaddr,
    MulticastGroup::Ipv4Route,
    MulticastGroup::Ipv6Route,
    MulticastGroup::Ipv4Rule,
    MulticastGroup::Ipv6Rule,
];

const PORT_RANGE: &str = "/proc/sys/net/ipv4/ip_local_port_range";

/// What netlink events have made stale.
#[derive(Debug, Default)]
pub struct Changes {
    /// Links or addresses.
    pub links: bool,
    /// The routes to backends.
    pub routes: bool,
    /// The next hops that flows have cached.
    pub next_hops: bool,
    /// The ifindexes of deleted links.
    pub deleted: BTreeSet<u32>,
    /// The socket's buffer overran and events were lost, so anything may have changed.
    pub overrun: bool,
}

pub struct Host {
    pub links: BTreeMap<u32, Link>,
    /// All but loopback and link-local ones.
    pub addresses: Vec<Address>,
    pub routes: Routes,
    pub ephemeral_ports: RangeInclusive<u16>,
    neighbours: Neighbours,
    pub(super) netlink: Handle,
    events: UnboundedReceiver<(NetlinkMessage<Message>, SocketAddr)>,
}

impl Changes {
    pub fn everything() -> Self {
        Self {
            links: true,
            routes: true,
            next_hops: true,
            ..Self::default()
        }
    }
}

impl Host {
    /// Reads the node's state, for a command that soon exits.
    pub async fn watch() -> Result<Self> {
        let (mut host, netlink) = Self::connect()?;
        tokio::spawn(netlink);
        host.reload(true).await?;
        Ok(host)
    }

    /// Returns a host that is empty until [`reload`](Self::reload), and the future that drives its
    /// netlink sockets. That future ends when either socket closes.
    pub(crate) fn connect() -> Result<(Self, impl Future<Output = Error>)> {
        // Events come on a socket of their own, so that an overrun loses no answer to a request.
        let (listener, _, events) =
            rtnetlink::new_multicast_connection(&GROUPS).context("cannot open netlink")?;
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        let sockets = futures::future::select(listener, connection)
            .map(|_| anyhow!("the kernel has closed the netlink socket"));
        let host = Self {
            links: BTreeMap::new(),
            addresses: Vec::new(),
            routes: Routes::new(netlink.clone()),
            ephemeral_ports: ephemeral_ports()
                .with_context(|| format!("cannot read {PORT_RANGE}"))?,
            neighbours: Neighbours::default(),
            netlink,
            events,
        };
        Ok((host, sockets))
    }

    /// Reads the links and addresses again, and returns whether they have changed. With `everything`
    /// it also reads the neighbours and the multipath routes.
    pub async fn reload(&mut self, everything: bool) -> Result<bool> {
        let links = links::list(&self.netlink)
            .await
            .context("cannot list the links")?;
        let addresses = addresses::list(&self.netlink, &links).await;
        let addresses = addresses.context("cannot list the addresses")?;
        if everything {
            self.neighbours
                .reload(&self.netlink)
                .await
                .context("cannot list the neighbours")?;
            self.routes
                .reload_groups()
                .await
                .context("cannot list the routes")?;
        }
        let changed = links != self.links || addresses != self.addresses;
        (self.links, self.addresses) = (links, addresses);
        Ok(changed)
    }

    /// Waits for a relevant event, and records it and all queued events in `changes`. Returns false
    /// if the socket has closed. It is cancel-safe.
    pub async fn next_changes(&mut self, changes: &mut Changes) -> bool {
        let mut matters = false;
        loop {
            let event = match self.events.next().now_or_never() {
                Some(event) => event,
                None if matters => return true,
                None => self.events.next().await,
            };
            let Some((message, _)) = event else {
                return false;
            };
            matters |= self.record_event(message.payload, changes);
        }
    }

    /// The bridge that this is a port of. A bridge that filters VLANs does not count, because it may
    /// reject a frame that the port has received.
    pub fn bridge_of(&self, ifindex: u32) -> Option<u32> {
        let bridge = self.links.get(&ifindex)?.controller?;
        (self.links.get(&bridge)?.kind
            == Kind::Bridge {
                filters_vlans: false,
            })
        .then_some(bridge)
    }

    /// The sysctl to set if IP forwarding is off on this interface. `bpf_fib_lookup` fails without it.
    pub fn forwarding_off(&self, ifindex: u32) -> Option<&'static str> {
        let name = &self.links.get(&ifindex)?.name;
        let is_off = |family: &str| {
            fs::read_to_string(format!("/proc/sys/net/{family}/conf/{name}/forwarding"))
                .is_ok_and(|value| value.trim() == "0")
        };
        let mut held = self
            .addresses
            .iter()
            .filter(|address| address.ifindex == ifindex);
        held.find_map(|address| match address.ip.is_ipv4() {
            true => is_off("ipv4").then_some("net.ipv4.ip_forward"),
            false => is_off("ipv6").then_some("net.ipv6.conf.all.forwarding"),
        })
    }

    /// Returns whether the event is relevant.
    fn record_event(&mut self, event: NetlinkPayload<Message>, changes: &mut Changes) -> bool {
        let message = match event {
            NetlinkPayload::InnerMessage(message) => message,
            NetlinkPayload::Overrun(_) => {
                changes.overrun = true;
                changes.links = true;
                return true;
            }
            _ => return false,
        };
        match message {
            // A `DelLink` of the bridge family means only that a port has left its bridge.
            Message::DelLink(link) if link.header.interface_family != AddressFamily::Bridge => {
                changes.deleted.insert(link.header.index);
                changes.links = true;
            }
            Message::NewLink(_)
            | Message::DelLink(_)
            | Message::NewAddress(_)
            | Message::DelAddress(_) => {
                changes.links = true;
            }
            Message::NewRoute(route) | Message::DelRoute(route) => {
                changes.links |= self.routes.join_group(&route);
                changes.routes |= self.routes.forget_within(&route);
                changes.next_hops = true;
            }
            Message::NewRule(_) | Message::DelRule(_) => {
                self.routes.forget_all();
                changes.routes = true;
                changes.next_hops = true;
            }
            Message::NewNeighbour(entry) if self.neighbours.update(&entry) => {
                changes.next_hops = true
            }
            Message::DelNeighbour(entry) if self.neighbours.remove(&entry) => {
                changes.next_hops = true
            }
            _ => return false,
        }
        true
    }
}

fn ephemeral_ports() -> Result<RangeInclusive<u16>> {
    let text = fs::read_to_string(PORT_RANGE)?;
    let (first, last) = text
        .trim()
        .split_once(char::is_whitespace)
        .context("it holds no range")?;
    Ok(first.parse()?..=last.trim().parse()?)
}
