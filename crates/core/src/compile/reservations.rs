//! Keeps the PortReservations in step with their owners.
//!
//! Nothing has a finalizer. A reservation carries its own reclaim policy, so what to do with it is
//! known however long its owner has been gone.

use std::collections::HashSet;

use smartnat_api::kind::Kind;
use smartnat_api::object::Spec;
use smartnat_api::reservation::{Owner, Reclaim, Reservation};
use smartnat_api::status::{GrantedPort, Reason};

use super::Facts;
use super::intent::Intent;
use super::reservation_index::ReservationIndex;

/// A write that the leader, or in file mode the agent, must make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<T = Reservation> {
    Create(T),
    Update(T),
    Delete(T),
}

impl<T> Change<T> {
    /// What is left after it.
    pub fn into_result(self) -> Option<T> {
        match self {
            Self::Create(it) | Self::Update(it) => Some(it),
            Self::Delete(_) => None,
        }
    }

    pub fn reservation(&self) -> &T {
        let (Self::Create(it) | Self::Update(it) | Self::Delete(it)) = self;
        it
    }
}

/// Updates the reservations in use, recreates deleted ones, and releases the rest.
pub fn reconcile(reservations: &ReservationIndex, intents: &mut [Intent]) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut used = HashSet::new();
    for intent in intents {
        if intent.id.kind == Kind::PortReservation {
            continue;
        }
        for claim in intent.claims.iter().filter(|claim| claim.port.allocated) {
            let old = claim.reservation;
            let is_lost = matches!(
                claim.refusal,
                Some(Reason::PortConflict | Reason::ProtectedPort)
            );
            // The reservation is released below, and its owner is allocated another port.
            if is_lost && old.is_none_or(|old| !old.is_kept()) {
                continue;
            }
            used.insert(claim.port.listener());
            let mut adopted = old.map_or(intent.object.has_adopted, |old| old.adopted);
            if intent.spec.is_some() {
                let owner = Some(owner(intent));
                adopted |= old.is_some_and(|old| old.is_kept() && old.owner != owner);
                let name = intent.service_port_names.get(&claim.port.listener());
                let new = desired(intent, claim.port, name.copied(), adopted);
                let change = match old {
                    Some(old) => (*old != new).then_some(Change::Update(new)),
                    None => claim.refusal.is_none().then_some(Change::Create(new)),
                };
                intent.outcome.is_waiting |= change.is_some();
                changes.extend(change);
            }
            if adopted {
                intent.outcome.facts = Facts::Adopted;
            }
        }
    }
    for &unused in reservations
        .all
        .iter()
        .filter(|it| !used.contains(&it.listener()))
    {
        if !unused.is_kept() {
            changes.push(Change::Delete(unused.clone()));
        } else if unused.owner.is_some() {
            changes.push(Change::Update(Reservation {
                owner: None,
                ..unused.clone()
            }));
        }
    }
    changes
}

/// The reservation that `intent` should have for `port`.
pub fn desired(
    intent: &Intent,
    port: GrantedPort,
    service_port_name: Option<&str>,
    adopted: bool,
) -> Reservation {
    let endpoint = match intent.spec {
        Some(Spec::TcpEndpoint(spec)) => Some(spec),
        _ => None,
    };
    Reservation {
        address: port.address,
        protocol: port.protocol,
        port: port.port,
        namespace: intent.namespace().into(),
        alias: endpoint.map(|spec| spec.alias.clone()),
        service_port: Some(port.service_port)
            .filter(|it| intent.id.kind == Kind::Mapping && *it != 0),
        service_port_name: service_port_name.map(Into::into),
        owner: Some(owner(intent)),
        reclaim_policy: match adopted {
            true => Reclaim::Retain,
            false => endpoint.map_or(Reclaim::Delete, |spec| spec.reclaim_policy),
        },
        adopted,
    }
}

fn owner(intent: &Intent) -> Owner {
    Owner {
        kind: intent.id.kind,
        name: intent.id.key.name.to_string(),
        uid: intent.object.uid.to_string(),
    }
}
