//! Keeps the PortReservations in step with their owners.
//!
//! Nothing has a finalizer. A reservation carries its own reclaim policy, so what to do with it is
//! known however long its owner has been gone.

use std::collections::{HashMap, HashSet};

use super::request::Request;
use super::{Facts, Snapshot};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Spec;
use smartnat_api::reservation::{Owner, Reclaim, Reservation};
use smartnat_api::status::{GrantedPort, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Create(Reservation),
    Update(Reservation),
    Delete(Reservation),
}

/// A reservation, and its owner if that exists.
type Entry<'a> = (&'a Reservation, Option<&'a Id>);

#[derive(Default)]
pub struct Reservations<'a> {
    all: Vec<&'a Reservation>,
    by_owner: HashMap<&'a Id, Vec<&'a Reservation>>,
    by_alias: HashMap<(&'a str, &'a str), Vec<Entry<'a>>>,
}

impl Change {
    pub fn reservation(&self) -> &Reservation {
        let (Self::Create(it) | Self::Update(it) | Self::Delete(it)) = self;
        it
    }
}

impl<'a> Reservations<'a> {
    pub fn index(snapshot: &'a Snapshot) -> Self {
        let mut index = Self::default();
        for reservation in snapshot.reservations() {
            let owner = reservation.owner_id();
            let owner = owner.and_then(|id| Some(snapshot.objects.get_key_value(&id)?.0));
            index.all.push(reservation);
            if let Some(owner) = owner {
                index.by_owner.entry(owner).or_default().push(reservation);
            }
            if let Some(alias) = &reservation.alias {
                let named = index.by_alias.entry((&reservation.namespace, alias));
                named.or_default().push((reservation, owner));
            }
        }
        index
    }

    pub fn owned_by(&self, id: &'a Id) -> impl Iterator<Item = &'a Reservation> {
        self.by_owner.get(id).into_iter().flatten().copied()
    }

    pub fn with_alias(&self, alias: (&'a str, &'a str)) -> impl Iterator<Item = Entry<'a>> {
        self.by_alias.get(&alias).into_iter().flatten().copied()
    }

    /// Updates those in use, makes deleted ones again, and releases the rest.
    pub fn tend(&self, requests: &mut [Request]) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut used = HashSet::new();
        for request in requests {
            if request.id.kind == Kind::PortReservation {
                continue;
            }
            for claim in request.claims.iter().filter(|claim| claim.port.allocated) {
                let old = claim.reservation;
                let is_lost = matches!(
                    claim.refusal,
                    Some(Reason::PortConflict | Reason::ProtectedPort)
                );
                // Its owner gets another port instead.
                if is_lost && old.is_none_or(|old| !old.is_kept()) {
                    continue;
                }
                used.insert(claim.port.listener());
                let mut adopted = old.map_or(request.object.has_adopted, |old| old.adopted);
                if request.spec.is_some() {
                    let owner = Some(owner(request));
                    adopted |= old.is_some_and(|old| old.is_kept() && old.owner != owner);
                    let new = record(request, claim.port, adopted);
                    let change = match old {
                        Some(old) => (*old != new).then_some(Change::Update(new)),
                        None => claim.refusal.is_none().then_some(Change::Create(new)),
                    };
                    request.outcome.is_waiting |= change.is_some();
                    changes.extend(change);
                }
                if adopted {
                    request.outcome.facts = Facts::Adopted;
                }
            }
        }
        for &unused in self.all.iter().filter(|it| !used.contains(&it.listener())) {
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
}

/// The reservation that `request` should have for `port`.
pub fn record(request: &Request, port: GrantedPort, adopted: bool) -> Reservation {
    let endpoint = match request.spec {
        Some(Spec::Endpoint(spec)) => Some(spec),
        _ => None,
    };
    Reservation {
        address: port.address,
        protocol: port.protocol,
        port: port.port,
        namespace: request.namespace().into(),
        alias: endpoint.map(|spec| spec.alias.clone()),
        service_port: (request.id.kind == Kind::Mapping).then_some(port.service_port),
        owner: Some(owner(request)),
        reclaim_policy: match adopted {
            true => Reclaim::Retain,
            false => endpoint.map_or(Reclaim::Delete, |spec| spec.reclaim_policy),
        },
        adopted,
    }
}

fn owner(request: &Request) -> Owner {
    Owner {
        kind: request.id.kind,
        name: request.id.key.name.to_string(),
        uid: request.object.uid.to_string(),
    }
}
