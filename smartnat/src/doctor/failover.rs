//! Whether each floating address is announced, and would move with its connections now.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use smartnat_api::field::escape;
use smartnat_common::floating::Floating;
use smartnat_core::floating::{Method, Obstacle};
use smartnat_core::ownership::{Address, BgpSession, Drain, PeerState};

use super::check::Check;
use super::node::Node;
use crate::failover::{
    View, candidates, has_standby, is_owner, obstacle_name, peer_name, show_nodes, show_owners,
    why_no_standby,
};
use crate::text::{counted, show_some};

/// The most findings of one check. Each address may have a cause of its own.
const MAX_CAUSES: usize = 8;

pub fn owners(check: &mut Check, view: &View) -> Result<()> {
    let ownership = &view.ownership;
    let unannounced = by_cause(view, |_, address| match &address.obstacle {
        _ if address.is_announced() => None,
        Some(obstacle) => Some(escape(obstacle.message()).into_owned()),
        None if !address.owners.is_empty() => Some(format!(
            "the link is down on {}; check it",
            show_owners(address)
        )),
        None => Some(format!(
            "see `smartnat peers`; {}",
            why_no_standby(ownership, address)
        )),
    });
    for (fix, addresses) in unannounced {
        check.fail(format!("no node announces {addresses}"), fix);
    }
    let blocked = by_cause(view, |_, address| match &address.obstacle {
        None | Some(Obstacle::HookFailed(_)) => None,
        Some(it) => address
            .is_announced()
            .then(|| (obstacle_name(it), it.message())),
    });
    for ((reason, fix), addresses) in blocked {
        check.warn(format!("{reason} for {addresses} here"), escape(fix));
    }
    match ownership.local.drain {
        Some(Drain::Command) => check.warn("this node is drained", "run `smartnat undrain`"),
        Some(Drain::Cordon) => check.warn(
            "this node is cordoned, or excluded from load balancers",
            "run `kubectl uncordon`, or remove that label",
        ),
        None => {}
    }
    let public = || ownership.addresses.values().filter(|it| !it.is_source);
    let here = public().filter(|it| is_owner(it, &ownership.local.name));
    check.otherwise_ok(format!(
        "each address has one; this node announces {} of {}",
        here.count(),
        public().count()
    ));
    Ok(())
}

pub fn standbys(check: &mut Check, view: &View) -> Result<()> {
    let alone = by_cause(view, |_, address| {
        (!address.owners.is_empty() && !has_standby(address))
            .then(|| why_no_standby(&view.ownership, address))
    });
    for (why, addresses) in alone {
        let fix = match view.ownership.peers.is_empty() {
            true => {
                "add a NAT node with the same --peer-key-file; from files, list both in --peers"
            }
            false => "bring that node back, and run `smartnat doctor` there",
        };
        check.warn(format!("no node could take over {addresses}: {why}"), fix);
    }
    check.otherwise_ok("a synced node could take each announced address");
    Ok(())
}

pub fn sources(check: &mut Check, view: &View) -> Result<()> {
    let lacking = by_cause(view, |ip, address| {
        let mut nodes = candidates(address);
        // A hook moves the source address along, so a standby needs none of its own.
        nodes.retain(|node| address.method != Method::Hook || is_owner(address, node));
        let wanted = nodes.len();
        nodes.retain(|node| view.home(node, ip, address).is_none());
        let (family, pool) = (if ip.is_ipv4() { "IPv4" } else { "IPv6" }, &address.pool);
        let fix = match view.sources_for(ip, address).count() {
            _ if address.is_source || nodes.is_empty() => return None,
            0 => {
                format!("give the pool {pool} sourceAddresses, with an {family} one for each node")
            }
            few if few < wanted => format!(
                "the pool {pool} has {few} {family} sourceAddresses for {wanted} nodes; add more"
            ),
            _ => "see `smartnat addresses` there, for why it announces no source address".into(),
        };
        Some((show_nodes(nodes), fix))
    });
    for ((nodes, fix), addresses) in lacking {
        let message = format!(
            "source NAT for {addresses} uses no floating address on {nodes}, so a failover would \
             end those connections"
        );
        check.warn(message, fix);
    }
    for (pool, why) in view.unkept.iter().take(MAX_CAUSES) {
        let message =
            format!("a failover would end some connections of the pool {pool} (PodBehindTunnel)");
        check.warn(message, escape(why));
    }
    check.otherwise_ok("each node opens flows from a floating address");
    Ok(())
}

pub fn peers(check: &mut Check, view: &View) -> Result<()> {
    let ownership = &view.ownership;
    if let Some(error) = &ownership.error {
        check.fail("this node cannot talk to its peers", escape(error));
    }
    for peer in &ownership.peers {
        let (who, port) = (peer_name(peer), peer.address.port());
        let error = peer.last_error.as_deref().map(escape);
        let is_refused = view.refused.iter().any(|it| it.is_from(peer));
        let (what, fix) = match (peer.state, &error) {
            (PeerState::Up, None) => continue,
            (PeerState::Up, Some(error)) => ("is up, with a problem", error.to_string()),
            (_, Some(error)) if is_refused => ("is not heard", error.to_string()),
            (PeerState::Down, _) => (
                "does not answer",
                format!("start it, and let TCP and UDP port {port} through between the nodes"),
            ),
            (PeerState::Restarting | PeerState::NoAgent, _) => (
                "forwards, and its agent is not heard",
                format!("start its agent, and let TCP port {port} through between the nodes"),
            ),
        };
        check.warn(format!("{who} at {} {what}", peer.address), fix);
    }
    check.otherwise_ok(match show_some(ownership.peers.iter().map(peer_name)) {
        names if names.is_empty() => "none".into(),
        names => format!("up: {names}"),
    });
    Ok(())
}

pub fn routers(check: &mut Check, view: &View) -> Result<()> {
    let sessions = &view.ownership.bgp;
    if !uses(view, Method::Bgp) {
        return Ok(());
    }
    if sessions.is_empty() {
        check.fail(
            "a pool has `announce: BGP`, and no BGPPeer selects this node",
            "add a BGPPeer, or check its nodeSelectors",
        );
    }
    let is_up = |it: &BgpSession| it.session == BgpSession::ESTABLISHED;
    let has_one = sessions.values().any(is_up);
    for (name, it) in sessions {
        let fix = |otherwise| escape(it.last_error.as_deref().unwrap_or(otherwise)).into_owned();
        if !is_up(it) {
            let message = format!("the session with {name} is {}", it.session);
            let fix = fix("check that the router has this node as a neighbour");
            match has_one {
                true => check.warn(message, fix),
                false => check.fail(message, fix),
            }
        } else if let Some(state) = it.bfd.as_ref().filter(|state| *state != "Up") {
            check.warn(
                format!("BFD with {name} is {state}, so a failover waits for the hold time"),
                fix("turn BFD on for this neighbour on the router"),
            );
        }
    }
    check.otherwise_ok(format!(
        "{} established",
        counted(sessions.len(), "session")
    ));
    Ok(())
}

pub fn hook(check: &mut Check, view: &View) -> Result<()> {
    let failed = by_cause(view, |_, address| match &address.obstacle {
        Some(Obstacle::HookFailed(why)) => Some(why),
        _ => None,
    });
    for (why, addresses) in failed {
        let message = format!("the network may not send {addresses} here");
        check.fail(message, escape(why));
    }
    if uses(view, Method::Hook) {
        check.otherwise_ok("no call is failing; only an address's owner makes calls");
    }
    Ok(())
}

impl Node {
    pub(super) fn owners_without_agent(&self, check: &mut Check) -> Result<()> {
        let floating = self.floating();
        let here = floating.values().filter(|it| it.has(Floating::ANNOUNCED));
        if !floating.is_empty() {
            let message = format!(
                "the kernel announces {} of {} floating addresses. Without an agent, this node \
                 copies no flow and takes over nothing",
                here.count(),
                floating.len()
            );
            check.warn(message, "start the agent");
        }
        Ok(())
    }
}

fn uses(view: &View, method: Method) -> bool {
    (view.ownership.addresses.values()).any(|it| it.method == method)
}

/// The first few causes, each with its addresses as text.
fn by_cause<'a, C: Ord>(
    view: &'a View,
    cause: impl Fn(IpAddr, &'a Address) -> Option<C>,
) -> impl Iterator<Item = (C, String)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (&ip, address) in &view.ownership.addresses {
        if let Some(cause) = cause(ip, address) {
            groups.entry(cause).or_default().push(ip);
        }
    }
    (groups.into_iter().take(MAX_CAUSES)).map(|(cause, ips)| (cause, show_some(ips)))
}
