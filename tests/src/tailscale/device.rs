//! A WireGuard device that is set up and routed as tailscaled's is.

use std::collections::BTreeSet;
use std::process::Command;

use super::filter;
use super::netmap::{Netmap, NetmapNode};
use crate::Run;

/// Packets with this mark never enter the tunnel.
pub const BYPASS_MARK: u32 = 0x80000;

/// Where wireguard-go runs.
pub trait Host {
    /// A command that sees the device and its control socket.
    fn command(&self, program: &str) -> Command;

    /// Runs a command line that is split at spaces, and returns what it printed.
    fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        (self.command(words.next().expect("a program")).args(words)).run()
    }
}

pub struct Device<H> {
    host: H,
    name: String,
    accepts_routes: bool,
    netmap: Netmap,
}

impl<H: Host> Device<H> {
    /// Takes over a device that has its key and its port.
    pub fn new(host: H, name: &str, accepts_routes: bool) -> Self {
        host.run(&format!("wg set {name} fwmark {BYPASS_MARK}"));
        host.run(&format!("ip link set {name} mtu 1280 up"));
        host.command("nft").arg(filter::create(name)).run();
        let bypass = format!("pref 5210 fwmark {BYPASS_MARK}/0xff0000 lookup 254");
        for family in ["-4", "-6"] {
            for rule in [&bypass, "pref 5270 lookup 52"] {
                // After a restart they are there already.
                let mut ip = host.command("ip");
                ip.args([family, "rule", "add"]).args(rule.split(' '));
                ip.outcome();
            }
        }
        Self {
            host,
            name: name.to_owned(),
            accepts_routes,
            netmap: Netmap {
                filter: Some(Default::default()),
                ..Netmap::default()
            },
        }
    }

    /// Changes only what differs from the last one.
    pub fn apply(&mut self, new: &Netmap) {
        let (host, name, old) = (&self.host, &self.name, &self.netmap);
        for address in (new.own.addresses.iter()).filter(|it| !old.own.addresses.contains(it)) {
            let flag = if address.is_ipv6() { "nodad" } else { "" };
            host.run(&format!("ip address add {address} dev {name} {flag}"));
        }
        if new.filter != old.filter {
            let rules = filter::update(new.filter.as_ref());
            host.command("nft").arg(rules).run();
        }
        self.apply_peers(new);
        let [before, after] = [old, new].map(|it| self.routes(it));
        for (verb, these, but) in [("add", &after, &before), ("del", &before, &after)] {
            for route in these.difference(but) {
                host.run(&format!("ip route {verb} {route} dev {name} table 52"));
            }
        }
        self.netmap = new.clone();
    }

    /// A peer that has restarted is removed first, or its dead session would be used for 15 s.
    fn apply_peers(&self, new: &Netmap) {
        let set = |peer: &NetmapNode, what: &str| {
            let (name, key) = (&self.name, &peer.public_key);
            self.host.run(&format!("wg set {name} peer {key} {what}"));
        };
        for old in self.netmap.peers.iter().filter(|it| it.endpoint.is_some()) {
            if same_session(new, old).is_none() {
                set(old, "remove");
            }
        }
        for peer in &new.peers {
            let Some(endpoint) = peer.endpoint else {
                continue;
            };
            let allowed = peer.allowed_ips(self.accepts_routes).join(",");
            match same_session(&self.netmap, peer) {
                Some(old) if old.routes == peer.routes => {}
                Some(_) => set(peer, &format!("allowed-ips {allowed}")),
                // The first keepalive starts a handshake. The end that learns of the other last
                // thus connects both, and the other need not wait 5 s to try again.
                None => set(
                    peer,
                    &format!("endpoint {endpoint} allowed-ips {allowed} persistent-keepalive 25"),
                ),
            }
        }
    }

    fn routes(&self, netmap: &Netmap) -> BTreeSet<String> {
        let peers = netmap.peers.iter();
        (peers.flat_map(|it| it.allowed_ips(self.accepts_routes))).collect()
    }
}

fn same_session<'a>(netmap: &'a Netmap, peer: &NetmapNode) -> Option<&'a NetmapNode> {
    let session = |it: &NetmapNode| (it.id, it.endpoint, it.registrations);
    netmap.peers.iter().find(|it| session(it) == session(peer))
}
