//! A node's entry in the status of a pool.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smartnat_api::pool::{Claim, NodeObstacle, PoolNode};
use smartnat_api::status::{AddressRanges, Reason};

use super::{LISTED, shorten};
use crate::compile::AnnouncedPool;
use crate::entries::State;
use crate::floating::{Method, Obstacle};
use crate::index::Index;
use crate::ownership::{Address, BgpSession, Member, Ownership, Peer, PeerState};

pub const NO_PEER_KEY: &str =
    "it has no peer key, so it announces alone; give every agent the same --peer-key-file";
/// Obstacles beyond these share one message for each reason.
const MAX_MESSAGES: usize = 8;

impl Index {
    pub(super) fn own_pool_entry(
        &self,
        name: &str,
        pool: &AnnouncedPool,
        ownership: &Ownership,
        earlier: Option<&PoolNode>,
    ) -> PoolNode {
        let mut entry = of_member(&ownership.local, pool, ownership);
        let (mut reachable, mut blocked) = (Vec::new(), Vec::new());
        for (address, state) in known(pool, ownership) {
            // A node is about to take over, or calls its hook, which must not show on every object
            // of the address.
            let is_moving = (!state.standbys.is_empty() || state.is_announced())
                && earlier.is_some_and(|it| it.reachable.contains(address));
            if state.is_reachable() || is_moving {
                reachable.push(address);
            }
            let obstacle = state.obstacle.as_ref().map(explain);
            let obstacle = obstacle.or_else(|| self.silence(name, address, state, ownership));
            blocked.extend(obstacle.map(|it| (address, it)));
        }
        if State::Standby.is_of(&entry) && blocked.len() == pool.addresses.len().max(1) {
            entry.state = State::Unavailable.to_string();
        }
        let sources = pool.sources.iter().filter_map(|address| {
            let obstacle = ownership.addresses.get(address)?.obstacle.as_ref()?;
            Some((*address, explain(obstacle)))
        });
        blocked.extend(sources);
        blocked.sort_by_key(|(address, _)| *address);

        let all: Vec<_> = pool.addresses.iter().copied().collect();
        let peers = || ownership.peers.iter();
        let down = peers()
            .filter(|it| is_down(it))
            .map(|it| self.peer_name(it));
        let failure = peers()
            .filter(|it| match it.state {
                PeerState::Up => false,
                // That a dead node cannot be reached is no error of the settings.
                PeerState::Down => it.member.is_none(),
                PeerState::Restarting | PeerState::NoAgent => true,
            })
            .find_map(|peer| {
                let (name, error) = (self.peer_name(peer), peer.last_error.as_ref()?);
                Some(format!("peer {name}: {error}"))
            });
        let keyless = ownership.listen.is_none().then(|| NO_PEER_KEY.into());
        let message = ownership.error.clone().or(keyless).or(failure);
        let unkept = self.local.as_ref().and_then(|it| it.unkept.get(name));
        PoolNode {
            own_source_cause: unkept.cloned().unwrap_or_default(),
            reachable: AddressRanges::new(&reachable, &all),
            obstacles: group(blocked, &all, ownership),
            peers_down: down.collect(),
            message: shorten(&message.unwrap_or_default()),
            ..entry
        }
    }

    /// Why this node would not announce an address although nothing is wrong with the address.
    fn silence(
        &self,
        pool: &str,
        address: IpAddr,
        state: &Address,
        ownership: &Ownership,
    ) -> Option<(Reason, String)> {
        let own = state.owners.iter().find(|it| it.node == self.node_name);
        if own.is_some_and(|it| !it.has_no_link) {
            return None;
        }
        let placement = self.local.as_ref()?.placements.get(&address);
        if let Some(Ok(placement)) = placement
            && !placement.has_carrier
        {
            let message = format!("{} has no carrier; check its link", placement.interface);
            return Some((Reason::NotAnnounced, message));
        }
        let planned = self.compiled.plan.floating.pools.get(pool)?;
        let is_up = ownership.bgp.iter().any(|(name, it)| {
            it.session == BgpSession::ESTABLISHED
                && (planned.bgp.peers.is_empty() || planned.bgp.peers.contains(name))
        });
        let message = "no BGP session is established; create a BGPPeer, or see its status";
        let message = match planned.method == Method::Bgp && !is_up {
            true => message,
            false => own.map(|_| "the link for the address is down; check it")?,
        };
        Some((Reason::NotAnnounced, message.into()))
    }

    fn peer_name(&self, peer: &Peer) -> String {
        let mut nodes = self.snapshot.nodes.iter();
        let leased = nodes.find(|(_, node)| node.peer_address == Some(peer.address));
        match (&peer.member, leased) {
            (Some(Member { name, .. }), _) | (None, Some((name, _))) => name.clone(),
            (None, None) => peer.address.to_string(),
        }
    }
}

/// What this node knows of a peer.
pub fn of_peer(peer: &Peer, pool: &AnnouncedPool, ownership: &Ownership) -> PoolNode {
    let Some(member) = peer.member.as_ref().filter(|_| !is_down(peer)) else {
        let name = peer.member.as_ref().map(|it| it.name.clone());
        return PoolNode {
            name: name.unwrap_or_else(|| peer.address.to_string()),
            state: State::Down.to_string(),
            ..PoolNode::default()
        };
    };
    let mut entry = of_member(member, pool, ownership);
    let is_standby = known(pool, ownership).any(|(_, it)| it.standbys.contains(&member.name));
    if State::Standby.is_of(&entry) && !is_standby && !pool.addresses.is_empty() {
        entry.state = State::Unavailable.to_string();
    }
    entry
}

fn of_member(member: &Member, pool: &AnnouncedPool, ownership: &Ownership) -> PoolNode {
    let listed: Vec<_> = pool.addresses.iter().take(LISTED).copied().collect();
    let (mut announced, mut without_standby) = (0, 0);
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (address, state) in known(pool, ownership) {
        let Some(own) = state.owners.iter().find(|it| it.node == member.name) else {
            continue;
        };
        announced += 1;
        without_standby += usize::from(state.owners.len() == 1 && state.standbys.is_empty());
        if listed.last().is_some_and(|last| address <= *last) {
            let key = (own.since, own.term, format!("{:?}", own.reason));
            claims.entry(key).or_default().push(address);
        }
    }
    let claims = claims
        .into_iter()
        .map(|((since, term, reason), addresses)| Claim {
            addresses: AddressRanges::new(&addresses, &listed),
            term,
            since: format!("{since:.0}"),
            reason,
        });
    let state = match member {
        _ if announced > 0 => State::Active,
        Member { drain: Some(_), .. } => State::Drained,
        Member { synced: false, .. } => State::Syncing,
        _ => State::Standby,
    };
    let mut sources = member.source_addresses.intersection(&pool.sources).copied();
    let source_address = sources.next();
    let is_second = |it: &IpAddr| it.is_ipv6() && source_address.is_some_and(|it| it.is_ipv4());
    PoolNode {
        name: shorten(&member.name),
        state: state.to_string(),
        source_address,
        second_source_address: sources.find(is_second),
        synced: member.synced,
        drain: (member.drain.map(|it| format!("{it:?}"))).unwrap_or_default(),
        announced,
        without_standby,
        claims: claims.collect(),
        ..PoolNode::default()
    }
}

/// The pool's addresses in use that the election has seen.
fn known<'a>(
    pool: &'a AnnouncedPool,
    ownership: &'a Ownership,
) -> impl Iterator<Item = (IpAddr, &'a Address)> {
    (pool.addresses.iter()).filter_map(|it| Some((*it, ownership.addresses.get(it)?)))
}

fn is_down(peer: &Peer) -> bool {
    matches!(peer.state, PeerState::Down | PeerState::NoAgent)
}

fn explain(obstacle: &Obstacle) -> (Reason, String) {
    let reason = match obstacle {
        Obstacle::AddressInUse(_) => Reason::AddressInUse,
        Obstacle::NoInterface(_) => Reason::NoInterface,
        Obstacle::HookFailed(_) => Reason::HookFailed,
    };
    (reason, shorten(obstacle.message()))
}

fn group(
    blocked: Vec<(IpAddr, (Reason, String))>,
    all: &[IpAddr],
    ownership: &Ownership,
) -> Vec<NodeObstacle> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (address, (reason, message)) in blocked {
        // Only an owner calls the hook. Once a call has succeeded, a failed repeat stops no traffic.
        let owned = reason == Reason::HookFailed
            && (ownership.addresses.get(&address)).is_some_and(|it| !it.is_reachable());
        let mut key = (reason, message, owned);
        if groups.len() >= MAX_MESSAGES && !groups.contains_key(&key) {
            key.1 = "run `smartnat addresses` there for the cause".into();
        }
        groups.entry(key).or_default().push(address);
    }
    let obstacles = groups
        .into_iter()
        .map(|((reason, message, owned), addresses)| NodeObstacle {
            addresses: AddressRanges::new(&addresses, all),
            reason: reason.to_string(),
            message,
            owned,
        });
    obstacles.collect()
}
