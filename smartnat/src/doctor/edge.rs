//! What stands between a port of the edge and its listener. A node without one has no such checks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::maps;
use smartnat_dataplane::Kind;

use super::check::Check;
use super::node::Node;
use crate::netfilter::{self, Ruleset, Syn};
use crate::text::show_some;

const LISTEN: &str = "0A";

impl Node {
    pub(super) fn edge_ports(&self) -> Vec<SocketAddr> {
        let ports = self.maps.as_ref().and_then(|it| it.edge_ports().ok());
        ports.unwrap_or_default().into_keys().collect()
    }

    pub(super) fn edge(&self, check: &mut Check, ports: &[SocketAddr]) -> Result<()> {
        let (maps, mut refused) = (self.maps()?, Vec::<&SocketAddr>::new());
        for port in ports {
            refused.extend((!maps.has_edge_listener(port.ip())?).then_some(port));
        }
        if !maps.steers_to_edge() {
            check.fail(
                "the sk_lookup program is not attached, so connections go to the host's own sockets",
                "start the agent, or see its log",
            );
        } else if !refused.is_empty() {
            check.fail(
                format!(
                    "no edge listens, so {} refuse every client",
                    show_some(refused)
                ),
                "run `smartnat edge` on this node with the agent's --state-dir, or see its log",
            );
        }
        let sockets = host_listeners();
        let is_shadowed = |socket: &&SocketAddr| ports.iter().any(|port| covers(socket, port));
        let shadowed = show_some(sockets.iter().filter(is_shadowed));
        if !shadowed.is_empty() {
            check.warn(
                format!(
                    "a process listens on {shadowed}, and gets no connection to the edge's addresses"
                ),
                "find it with `ss -ltnp`. Stop it, or give the edge another address or port",
            );
        }
        check.otherwise_ok(format!("it listens for {}", show_some(ports)));
        Ok(())
    }

    pub(super) fn edge_firewall(&self, check: &mut Check, ports: &[SocketAddr]) -> Result<()> {
        let (ruleset, mut blocked) = (Ruleset::read()?, BTreeMap::<_, Vec<_>>::new());
        for &destination in ports {
            let syn = Syn {
                source: None,
                destination,
                interface: self.entrance(destination.ip())?,
            };
            if let Some(it) = ruleset.obstacle(&syn)? {
                let key = (it.is_captured, it.chain, it.is_certain);
                blocked.entry(key).or_default().push(destination);
            }
        }
        for ((is_captured, chain, is_certain), ports) in blocked {
            let ports = show_some(ports);
            let (message, fix) = match is_captured {
                true => (
                    format!("the chain {chain} sends connections to {ports} elsewhere"),
                    "remove what has this port: a pod's hostPort, a Service with this address, or \
                     your own DNAT rule. Or give the edge another address",
                ),
                false => (
                    format!("the chain {chain} drops connections to {ports}"),
                    "allow these TCP ports in the host's firewall, which the edge's packets pass",
                ),
            };
            match is_certain {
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

/// Whether a listener would get the port's connections. One on `::` usually takes IPv4 too.
fn covers(socket: &SocketAddr, port: &SocketAddr) -> bool {
    let is_wildcard = socket.ip().is_unspecified() && (socket.is_ipv6() || port.is_ipv4());
    socket.port() == port.port() && (is_wildcard || socket.ip().to_canonical() == port.ip())
}

/// The kernel lists the listening sockets first, and a busy edge has very many others.
fn host_listeners() -> BTreeSet<SocketAddr> {
    let files = ["tcp", "tcp6"].map(|name| File::open(format!("/proc/net/{name}")));
    let listeners = files.into_iter().flatten().flat_map(|file| {
        let lines = BufReader::new(file).lines().skip(1);
        lines.map_while(|line| listener(&line.ok()?))
    });
    listeners.collect()
}

/// An address is printed as 32-bit words in the host's byte order.
fn listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace().skip(1);
    let (address, port) = fields.next()?.split_once(':')?;
    (fields.nth(1)? == LISTEN).then_some(())?;
    let mut octets = Vec::new();
    for at in (0..address.len()).step_by(8) {
        let word = u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?;
        octets.extend(word.to_ne_bytes());
    }
    let port = u16::from_str_radix(port, 16).ok()?;
    Some((smartnat_dataplane::netlink::ip(&octets)?, port).into())
}
