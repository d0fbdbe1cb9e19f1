//! Keeps the DomainReservations in step with the Domains, and with the hosts that are contested.
//!
//! An Ingress has no status field for the hosts that it holds, and a process remembers them only
//! while it runs. So once a second namespace asks for a host, a reservation records its holder.

use std::collections::BTreeMap;

use smartnat_api::domain_reservation::{self, DomainOwner, DomainReservation};
use smartnat_api::reservation::Reclaim;

use super::claims::{Claim, Part};
use super::holders::Decision;
use crate::compile::intent::Intent;
use crate::compile::{Change, Snapshot};

pub fn reconcile(
    snapshot: &Snapshot,
    (claims, reservations): (&[Claim], &[&DomainReservation]),
    decision: &Decision,
    intents: &mut [Intent],
) -> Vec<Change<DomainReservation>> {
    let stored = |name: &str| snapshot.objects.get(&domain_reservation::id(name));
    let mut desired = BTreeMap::new();
    for (&name, &namespace) in &decision.contested {
        let record = DomainReservation {
            domain: name.into(),
            namespace: namespace.into(),
            owner: None,
            reclaim_policy: Reclaim::Delete,
            adopted: false,
        };
        desired.insert(name, record);
    }
    for &old in reservations {
        if decision.dormant.contains(&*old.domain) {
            desired.insert(&old.domain, old.clone());
        } else if old.is_kept() {
            let released = DomainReservation {
                owner: None,
                ..old.clone()
            };
            desired.insert(&old.domain, released);
        }
    }
    for (&name, &index) in &decision.domains {
        let claim = &claims[index];
        let (Part::Domain(spec), intent) = (claim.part, &mut intents[claim.intent]) else {
            continue;
        };
        let owner = Some(DomainOwner {
            name: claim.id.key.name.to_string(),
            uid: intent.object.uid.to_string(),
        });
        let old = stored(name).and_then(|it| it.domain_reservation());
        let adopted = old.map_or(intent.object.has_adopted, |old| {
            old.adopted || (old.is_kept() && old.owner != owner)
        });
        let new = DomainReservation {
            domain: name.into(),
            namespace: claim.namespace().into(),
            owner,
            reclaim_policy: match adopted {
                true => Reclaim::Retain,
                false => spec.reclaim_policy,
            },
            adopted,
        };
        intent.outcome.is_waiting = old != Some(&new);
        intent.outcome.hosting_mut().is_adopted = adopted;
        desired.insert(name, new);
    }
    let unused = (reservations.iter().copied()).filter(|it| !desired.contains_key(&*it.domain));
    let mut changes: Vec<_> = unused.cloned().map(Change::Delete).collect();
    for (name, new) in desired {
        changes.extend(match stored(name).map(|it| it.domain_reservation()) {
            None => Some(Change::Create(new)),
            Some(Some(old)) if old.domain == name && *old != new => Some(Change::Update(new)),
            // An invalid one is left for its author to correct.
            Some(_) => None,
        });
    }
    changes
}
