//! Decides which object holds each port that is claimed.
//!
//! Ports that an object's status already lists come first, then reserved ports, then those of the
//! pools' edges, then those on an address that a Service adopts, then new claims, oldest object first.
//! So creating or editing an object never takes a port from another. A new range is granted whole or
//! not at all.

use std::net::IpAddr;

use smartnat_api::status::{GrantedPort, Reason};

use super::Problem;
use super::balancers::{self, adoption, exclusive};
use super::edge_ports;
use super::intent::{Claim, Intent};
use super::outcome::Grant;
use super::port_allocator::{PortAllocator, size};
use crate::plan::Listener;

/// When a claim is decided, as far as the object does not hold it already.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Reserved,
    Adopted,
    New,
}

pub fn decide<'a>(intents: &mut [Intent<'a>], allocator: &mut PortAllocator<'a>) {
    let adopted = intents.iter_mut().map(|it| adoption::claim(it, allocator));
    let adopted: Vec<_> = adopted.collect();
    let mut kept: Vec<_> = intents
        .iter()
        .map(|it| keep_recorded(it, allocator))
        .collect();
    exclusive::count_recorded(intents, allocator);
    for turn in [Turn::Reserved, Turn::Adopted, Turn::New] {
        if turn == Turn::Adopted {
            edge_ports::claim(intents, allocator);
        }
        for ((intent, kept), adopted) in intents.iter_mut().zip(&mut kept).zip(&adopted) {
            for (index, parts) in kept.iter_mut().enumerate() {
                if turn == Turn::of(&intent.claims[index], adopted) {
                    complete(intent, index, turn, parts, allocator);
                }
            }
        }
        for intent in intents.iter() {
            exclusive::lock_claimed(intent, allocator);
        }
    }
    for (intent, kept) in intents.iter_mut().zip(kept) {
        let grants = intent.claims.iter().zip(kept).flat_map(|(claim, parts)| {
            parts.into_iter().map(|part| {
                let port = GrantedPort {
                    port: part.port,
                    end_port: (part.last_port > part.port).then_some(part.last_port),
                    ..claim.port
                };
                Grant {
                    is_suspended: claim.refusal == Some(Reason::AddressNotAllowed),
                    ..Grant::new(port, part.port - claim.port.port)
                }
            })
        });
        intent.outcome.grants.extend(grants);
        intent.outcome.grants.shrink_to_fit();
        intent.outcome.grants.sort_unstable_by_key(|it| it.port);
    }
    balancers::check_requests(intents, allocator);
}

impl Turn {
    fn of(claim: &Claim, adopted: &[IpAddr]) -> Self {
        match claim.reservation {
            Some(_) => Self::Reserved,
            None if adopted.contains(&claim.port.address) => Self::Adopted,
            None => Self::New,
        }
    }
}

/// For each claim, the parts of it that the object holds already.
fn keep_recorded<'a>(intent: &Intent<'a>, allocator: &mut PortAllocator<'a>) -> Vec<Vec<Listener>> {
    let recorded = &intent.object.recorded;
    let claims = intent.claims.iter().enumerate().map(|(index, claim)| {
        let (claimant, wanted) = (intent.claimant(Some(index)), claim.port.listener());
        let start = (wanted.address, wanted.protocol, wanted.port);
        let before = recorded
            .partition_point(|it| (it.address, it.protocol, it.listener().last_port) < start);
        let mut parts = Vec::new();
        for held in &recorded[before..] {
            let Some(part) = intersection(wanted, held.listener()) else {
                break;
            };
            // While a pool is invalid, keep the port for its owner, so that it is back once the pool
            // is corrected.
            let is_suspended = || {
                allocator.pools.has_invalid
                    && !allocator.snapshot.is_cluster_ip(part.address)
                    && allocator.is_free(part)
            };
            if (allocator.check(claimant, part).is_ok() || is_suspended())
                && parts.iter().all(|it| intersection(*it, part).is_none())
            {
                allocator.take(claimant, part);
                parts.push(part);
            }
        }
        parts
    });
    claims.collect()
}

/// Widens `parts` to the whole claim, or reports why not.
fn complete<'a>(
    intent: &mut Intent<'a>,
    index: usize,
    turn: Turn,
    parts: &mut Vec<Listener>,
    allocator: &mut PortAllocator<'a>,
) {
    let claimant = intent.claimant(Some(index));
    let whole = intent.claims[index].port.listener();
    let refuse = |intent: &mut Intent, problem: Problem| {
        let problem = balancers::name_request(intent, whole.address, problem);
        intent.claims[index].refusal = Some(problem.reason);
        intent.outcome.report(problem);
    };
    if let Err(problem) =
        (allocator.pools).grant(claimant.id.kind, claimant.namespace, whole.address)
    {
        // The reservation stays, so its port must not look free.
        if turn == Turn::Reserved && allocator.is_free(whole) {
            allocator.take(claimant, whole);
        }
        return refuse(intent, problem);
    }
    if parts[..] == [whole] {
        return;
    }
    let more = size(whole) - parts.iter().copied().map(size).sum::<u64>();
    let verdict = allocator.check(claimant, whole).and_then(|()| {
        if turn == Turn::New && more > 0 {
            balancers::check_new_claim(intent, whole.address, allocator)?;
            allocator.check_quota(claimant, whole.address, more)?;
        }
        Ok(())
    });
    match verdict {
        Ok(()) => {
            allocator.take(claimant, whole);
            *parts = vec![whole];
            if turn == Turn::New {
                exclusive::lock(intent, whole.address, allocator);
            }
        }
        Err(problem) => refuse(intent, problem),
    }
}

fn intersection(a: Listener, b: Listener) -> Option<Listener> {
    let (port, last_port) = (a.port.max(b.port), a.last_port.min(b.last_port));
    let overlap = (a.address, a.protocol) == (b.address, b.protocol) && port <= last_port;
    overlap.then_some(Listener {
        port,
        last_port,
        ..a
    })
}
