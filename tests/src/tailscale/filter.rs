//! The packet filter, as nftables rules on the tunnel's egress hook.
//!
//! tailscaled filters what it receives, before the packet reaches its TUN device. No netfilter hook
//! runs before smartnat's programs on that device, so here each sender applies the receiver's
//! rules. That differs in three ways:
//!
//! - A sender without this filter, such as the router of a [`Site`](crate::Site), is limited only
//!   by WireGuard's allowed IPs.
//! - A change takes effect when the sender learns of it.
//! - There is no table of UDP flows. A datagram counts as a reply if it comes from a port that its
//!   destination may reach.
//!
//! As in tailscaled, TCP is judged only by its SYN, so an open connection outlives its grant.

use super::netmap::{Filter, Ports};

const CHAIN: &str = "netdev tailscale egress";
const ALWAYS: [&str; 5] = [
    "tcp flags & (syn | ack) != syn accept",
    "ip frag-off & 0x1fff != 0 accept",
    "frag frag-off != 0 accept",
    "icmp type != echo-request accept",
    "icmpv6 type != echo-request accept",
];

/// Replaces what an earlier process left, and drops everything.
pub fn create(device: &str) -> String {
    format!(
        "add table netdev tailscale
        delete table netdev tailscale
        add table netdev tailscale
        add chain {CHAIN} {{ type filter hook egress device {device} priority 0; }}
        add rule {CHAIN} drop"
    )
}

pub fn update(filter: Option<&Filter>) -> String {
    let rules = filter.map(rules).unwrap_or_default();
    let added = rules.iter().map(|it| format!("\nadd rule {CHAIN} {it}"));
    format!("flush chain {CHAIN}{}", added.collect::<String>())
}

fn rules(filter: &Filter) -> Vec<String> {
    let (mut replies, mut shields, mut grants) = (Vec::new(), Vec::new(), Vec::new());
    for (ip, icmp) in [("ip", "icmp"), ("ip6", "icmpv6")] {
        let set = |prefixes: &[String]| {
            let own = (prefixes.iter()).filter(|it| it.contains(':') == (ip == "ip6"));
            let own = own.cloned().collect::<Vec<_>>().join(", ");
            (!own.is_empty()).then(|| format!("{{ {own} }}"))
        };
        shields.extend(set(&filter.shielded).map(|it| format!("{ip} daddr {it} drop")));
        for rule in &filter.rules {
            let Some((from, to)) = set(&rule.sources).zip(set(&rule.destinations)) else {
                continue;
            };
            let forth = format!("{ip} saddr {from} {ip} daddr {to}");
            grants.push(format!("{forth} {icmp} type echo-request accept"));
            for ports in &rule.ports {
                let range = match ports.first == ports.last {
                    true => ports.first.to_string(),
                    false => format!("{}-{}", ports.first, ports.last),
                };
                match ports.protocol {
                    Ports::TCP => grants.push(format!("{forth} tcp dport {range} accept")),
                    Ports::UDP => {
                        grants.push(format!("{forth} udp dport {range} accept"));
                        let back = format!("{ip} saddr {to} {ip} daddr {from}");
                        replies.push(format!("{back} udp sport {range} accept"));
                    }
                    other => grants.push(format!("{forth} meta l4proto {other} accept")),
                }
            }
        }
    }
    let always = ALWAYS.map(String::from).into();
    [always, replies, shields, grants, vec!["drop".into()]].concat()
}
