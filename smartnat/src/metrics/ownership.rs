//! The series about floating addresses, peers and routers. Addresses are counted by pool, since a
//! node may announce thousands. A node that announces nothing has none of these series.

use anyhow::Result;
use smartnat_core::ownership::{Address, BgpSession, Ownership, PeerState};

use super::Page;
use crate::failover::{has_standby, is_owner, obstacle_name, peer_name};

/// A metric's name and help, and whether it counts an address on the node of this name.
type Count = (&'static str, &'static str, fn(&Address, &str) -> bool);

const COUNTS: [Count; 4] = [
    ("addresses", "Floating addresses in use.", |_, _| true),
    (
        "addresses_announced",
        "Floating addresses that this node announces.",
        is_owner,
    ),
    (
        "addresses_unannounced",
        "Floating addresses that no node announces.",
        |address, _| !address.is_announced(),
    ),
    (
        "addresses_without_standby",
        "Announced addresses that no second node could take.",
        |address, _| !address.owners.is_empty() && !has_standby(address),
    ),
];

pub(super) fn add(page: &Page, ownership: &Ownership) -> Result<()> {
    if ownership.addresses.is_empty() && ownership.peers.is_empty() && ownership.bgp.is_empty() {
        return Ok(());
    }
    add_addresses(page, ownership)?;
    add_nodes(page, ownership)?;
    add_routers(page, ownership)
}

fn add_addresses(page: &Page, ownership: &Ownership) -> Result<()> {
    for (name, help, counts) in COUNTS {
        let gauges = page.gauges(name, help, &["pool", "type"])?;
        for address in ownership.addresses.values() {
            let kind = if address.is_source {
                "source"
            } else {
                "public"
            };
            (gauges.with_label_values(&[&address.pool, kind]))
                .add(number(counts(address, &ownership.local.name)));
        }
    }
    let help = "Floating addresses that this node cannot announce, or whose hook fails.";
    let blocked = page.gauges("addresses_blocked", help, &["pool", "reason"])?;
    for address in ownership.addresses.values() {
        if let Some(obstacle) = &address.obstacle {
            (blocked.with_label_values(&[&address.pool, obstacle_name(obstacle)])).inc();
        }
    }
    Ok(())
}

fn add_nodes(page: &Page, ownership: &Ownership) -> Result<()> {
    let local = &ownership.local;
    let help = "1 when this node has the flows of its peers.";
    page.gauge("node_synced", help, number(local.synced))?;
    let help = "1 when this node is drained or cordoned.";
    page.gauge("node_drained", help, number(local.drain.is_some()))?;
    let help = "1 when the peer's agent and its programs answer.";
    let up = page.gauges("peer_up", help, &["peer"])?;
    let help = "A peer, its node's name and its state.";
    let info = page.gauges("peer_info", help, &["peer", "name", "state"])?;
    for peer in &ownership.peers {
        let (address, state) = (peer.address.ip().to_string(), format!("{:?}", peer.state));
        (up.with_label_values(&[&address])).set(number(peer.state == PeerState::Up));
        (info.with_label_values(&[address, peer_name(peer), state])).set(1.0);
    }
    Ok(())
}

fn add_routers(page: &Page, ownership: &Ownership) -> Result<()> {
    let gauges = |name, help| page.gauges(name, help, &["peer"]);
    let bgp = gauges("bgp_session_up", "1 when the BGP session is established.")?;
    let bfd = gauges("bfd_session_up", "1 when the BFD session is up.")?;
    let prefixes = gauges("bgp_prefixes", "Prefixes that the router has been sent.")?;
    for (name, it) in &ownership.bgp {
        (bgp.with_label_values(&[name])).set(number(it.session == BgpSession::ESTABLISHED));
        (prefixes.with_label_values(&[name])).set(it.prefixes.into());
        if let Some(state) = &it.bfd {
            bfd.with_label_values(&[name]).set(number(state == "Up"));
        }
    }
    Ok(())
}

fn number(is_so: bool) -> f64 {
    u8::from(is_so).into()
}
