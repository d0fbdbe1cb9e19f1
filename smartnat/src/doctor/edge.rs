//! What stands between a port of the edge and its listener. A node without one has no such checks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::policy::Frontend;
use smartnat_common::{TCP, maps};
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Kind;

use super::check::Check;
use super::node::Node;
use crate::netfilter::{self, Ruleset, Syn};
use crate::text::show_some;

const LISTEN: &str = "0A";
/// The state of a UDP socket that has no peer.
const UNCONNECTED: &str = "07";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    protocol: Protocol,
    address: SocketAddr,
    /// A pool's own UDP port. Connectors can do without it.
    is_quic: bool,
}

impl Node {
    pub(super) fn edge_ports(&self) -> Vec<Port> {
        let is_pool = |id| {
            let label = self.maps().and_then(|it| it.label(id));
            label.is_ok_and(|it| it.starts_with("AddressPool/"))
        };
        let frontends = self.frontends().unwrap_or_default().into_iter();
        let ports = frontends
            .filter(|it| it.1.has(Frontend::EDGE))
            .map(|(key, frontend)| Port {
                is_quic: key.protocol != TCP && is_pool(frontend.object),
                protocol: if key.protocol == TCP {
                    Protocol::Tcp
                } else {
                    Protocol::Udp
                },
                address: SocketAddr::new(key.address.into(), key.port),
            });
        BTreeSet::from_iter(ports).into_iter().collect()
    }

    /// Those whose family no edge listens for.
    pub(super) fn without_edge(&self, ports: &[Port]) -> Result<Vec<Port>> {
        let mut refused = Vec::new();
        for port in ports {
            refused.extend((!self.maps()?.has_edge_listener(port.address.ip())?).then_some(port));
        }
        Ok(refused)
    }

    pub(super) fn edge(&self, check: &mut Check, ports: &[Port]) -> Result<()> {
        let (maps, refused) = (self.maps()?, self.without_edge(ports)?);
        if !maps.steers_to_edge() {
            check.fail(
                "the sk_lookup program is not attached, so connections go to the host's own sockets",
                "start the agent, or see its log",
            );
        } else if !refused.is_empty() {
            check.fail(
                format!(
                    "no edge listens, so {} refuse every client",
                    show_some(&refused)
                ),
                "run `smartnat edge` on this node with the agent's --state-dir, or see its log",
            );
        }
        let (tcp, udp): (Vec<&Port>, Vec<_>) =
            ports.iter().partition(|it| it.protocol == Protocol::Tcp);
        let sockets = listeners("tcp", LISTEN);
        let is_shadowed =
            |socket: &&SocketAddr| tcp.iter().any(|port| covers(socket, &port.address));
        let shadowed = show_some(sockets.iter().filter(is_shadowed));
        if !shadowed.is_empty() {
            check.warn(
                format!(
                    "a process listens on {shadowed}, and gets no connection to the edge's addresses"
                ),
                "find it with `ss -ltnp`. Stop it, or give the edge another address or port",
            );
        }
        if refused.is_empty() && !udp.is_empty() {
            udp_sockets(check, &udp);
        }
        check.otherwise_ok(format!("it listens for {}", show_some(ports)));
        Ok(())
    }

    pub(super) fn edge_firewall(&self, check: &mut Check, ports: &[Port]) -> Result<()> {
        let (ruleset, mut blocked) = (Ruleset::read()?, BTreeMap::<_, Vec<_>>::new());
        for port in ports {
            let syn = Syn {
                protocol: port.protocol,
                source: None,
                destination: port.address,
                interface: self.entrance(port.address.ip())?,
            };
            if let Some(it) = ruleset.obstacle(&syn)? {
                let key = (it.is_captured, it.chain, it.is_certain, port.is_quic);
                blocked.entry(key).or_default().push(port);
            }
        }
        for ((is_captured, chain, is_certain, is_quic), ports) in blocked {
            let ports = show_some(ports);
            let (message, fix) = match is_captured {
                true => (
                    format!("the chain {chain} sends connections to {ports} elsewhere"),
                    "remove what has this port: a pod's hostPort, a Service with this address, or \
                     your own DNAT rule. Or give the edge another address",
                ),
                false => (
                    format!("the chain {chain} drops connections to {ports}"),
                    "allow these ports in the host's firewall, which the edge's packets pass",
                ),
            };
            match is_certain {
                _ if is_quic => check.warn(message + ", so connectors can use only TCP", fix),
                true => check.fail(message, fix),
                false => check.warn(message + ", unless an earlier rule exempts the client", fix),
            }
        }
        if netfilter::has_legacy_tables() {
            check.skip("the rules of iptables-legacy are not read; see `iptables-legacy-save`");
        }
        check.otherwise_ok("no rule of nftables drops or redirects every client");
        Ok(())
    }

    /// The interface that the clients of an address come in on, if the address tells.
    fn entrance(&self, address: IpAddr) -> Result<Option<(u32, String)>> {
        let floating = self.floating().get(&address).map(|it| it.ifindex);
        let held = self.maps()?.lookup(maps::ADDRESSES, &address.into())?;
        Ok(floating.or(held).and_then(|ifindex| {
            let link = self.host.links.get(&ifindex)?;
            let is_inner = link.kind == Kind::Loopback || link.kind.is_one_of(&["dummy"]);
            (!is_inner).then(|| (ifindex, link.name.clone()))
        }))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            Protocol::Tcp => self.address.fmt(f),
            Protocol::Udp => write!(f, "udp://{}", self.address),
        }
    }
}

/// Nothing steers UDP. The edge has a socket on each port, unless the host had that port first.
fn udp_sockets(check: &mut Check, ports: &[&Port]) {
    let sockets = listeners("udp", UNCONNECTED);
    let unbound = ports.iter().filter(|it| !sockets.contains(&it.address));
    let (quic, relayed): (Vec<&&Port>, Vec<_>) = unbound.partition(|it| it.is_quic);
    let fix = "see the edge's log. If `ss -lunp` shows another process on that port, stop it";
    if !relayed.is_empty() {
        check.fail(
            format!("the edge has no socket on {}", show_some(relayed)),
            fix,
        );
    }
    if !quic.is_empty() {
        let ports = show_some(quic);
        check.warn(
            format!("the edge has no socket on {ports}, so connectors can use only TCP"),
            fix,
        );
    }
}

/// Whether a listener would get the port's connections. One on `::` usually takes IPv4 too.
fn covers(socket: &SocketAddr, port: &SocketAddr) -> bool {
    let is_wildcard = socket.ip().is_unspecified() && (socket.is_ipv6() || port.is_ipv4());
    socket.port() == port.port() && (is_wildcard || socket.ip().to_canonical() == port.ip())
}

/// The kernel lists the listening TCP sockets first, and a busy edge has very many others.
fn listeners(protocol: &str, state: &str) -> BTreeSet<SocketAddr> {
    let files = ["", "6"].map(|family| File::open(format!("/proc/net/{protocol}{family}")));
    let listeners = files.into_iter().flatten().flat_map(|file| {
        let lines = BufReader::new(file).lines().skip(1);
        let sockets = lines
            .map_while(Result::ok)
            .map(|line| listener(&line, state));
        sockets
            .take_while(|it| it.is_some() || state != LISTEN)
            .flatten()
    });
    listeners.collect()
}

/// An address is printed as 32-bit words in the host's byte order.
fn listener(line: &str, state: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace().skip(1);
    let (address, port) = fields.next()?.split_once(':')?;
    (fields.nth(1)? == state).then_some(())?;
    let mut octets = Vec::new();
    for at in (0..address.len()).step_by(8) {
        let word = u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?;
        octets.extend(word.to_ne_bytes());
    }
    let port = u16::from_str_radix(port, 16).ok()?;
    Some((smartnat_dataplane::netlink::ip(&octets)?, port).into())
}
