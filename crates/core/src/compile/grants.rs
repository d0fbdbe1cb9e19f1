//! Decides which object holds each port that is claimed.
//!
//! What is on record goes first, then what is reserved, then new claims by age. So neither a
//! create nor an edit takes a port from its holder. A new range is granted whole or not at all.

use super::ledger::{Holder, Ledger, size};
use super::outcome::Grant;
use super::request::Request;
use crate::plan::Listener;
use smartnat_api::status::{GrantedPort, Reason};

pub fn decide<'a>(requests: &mut [Request<'a>], ledger: &mut Ledger<'a>) {
    let mut kept: Vec<_> = requests
        .iter()
        .map(|it| keep_recorded(it, ledger))
        .collect();
    for is_reserved in [true, false] {
        for (request, kept) in requests.iter_mut().zip(&mut kept) {
            for (index, parts) in kept.iter_mut().enumerate() {
                if request.claims[index].reservation.is_some() == is_reserved {
                    complete(request, index, parts, ledger);
                }
            }
        }
    }
    for (request, kept) in requests.iter_mut().zip(kept) {
        let grants = request.claims.iter().zip(kept).flat_map(|(claim, parts)| {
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
        request.outcome.grants = grants.collect();
        request.outcome.grants.shrink_to_fit();
        request.outcome.grants.sort_unstable_by_key(|it| it.port);
    }
}

/// For each claim, the parts of it that the object holds already.
fn keep_recorded<'a>(request: &Request<'a>, ledger: &mut Ledger<'a>) -> Vec<Vec<Listener>> {
    let recorded = &request.object.recorded;
    let claims = request.claims.iter().enumerate().map(|(index, claim)| {
        let (holder, wanted) = (Holder::new(request, Some(index)), claim.port.listener());
        let start = (wanted.address, wanted.protocol, wanted.port);
        let before = recorded
            .partition_point(|it| (it.address, it.protocol, it.listener().last_port) < start);
        let mut parts = Vec::new();
        for held in &recorded[before..] {
            let Some(part) = intersection(wanted, held.listener()) else {
                break;
            };
            // A mistake in a pool, once mended, must not have cost anybody a port.
            let is_suspended = || {
                ledger.pools.has_invalid
                    && !ledger.snapshot.is_cluster_ip(part.address)
                    && ledger.is_free(part)
            };
            if (ledger.check(holder, part).is_ok() || is_suspended())
                && parts.iter().all(|it| intersection(*it, part).is_none())
            {
                ledger.take(holder, part);
                parts.push(part);
            }
        }
        parts
    });
    claims.collect()
}

/// Widens `parts` to the whole claim, or reports why not.
fn complete<'a>(
    request: &mut Request<'a>,
    index: usize,
    parts: &mut Vec<Listener>,
    ledger: &mut Ledger<'a>,
) {
    let holder = Holder::new(request, Some(index));
    let claim = &mut request.claims[index];
    let whole = claim.port.listener();
    if let Err(problem) = (ledger.pools).grant(holder.id.kind, holder.namespace, whole.address) {
        // The reservation stays, so its port must not look free.
        if claim.reservation.is_some() && ledger.is_free(whole) {
            ledger.take(holder, whole);
        }
        claim.refusal = Some(problem.reason);
        return request.outcome.report(problem);
    }
    if parts[..] == [whole] {
        return;
    }
    let more = size(whole) - parts.iter().copied().map(size).sum::<u64>();
    let verdict =
        ledger
            .check(holder, whole)
            .and_then(|()| match claim.reservation.is_none() && more > 0 {
                true => ledger.check_quota(holder, whole.address, more),
                false => Ok(()),
            });
    match verdict {
        Ok(()) => {
            ledger.take(holder, whole);
            *parts = vec![whole];
        }
        Err(problem) => {
            claim.refusal = Some(problem.reason);
            request.outcome.report(problem);
        }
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
