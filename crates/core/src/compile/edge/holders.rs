//! Decides which namespace holds each name.
//!
//! Reservations come first, then the names that a namespace has been serving, then Domains, then the
//! oldest object. So creating or editing an object never takes a host from another namespace.

use std::collections::{BTreeMap, HashMap, HashSet};

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::kind::Id;
use smartnat_api::routing::{ANY_HOST, HostName};
use smartnat_api::status::Reason;

use super::claims::{Claim, Part, Place, wildcard_over};
use super::pools::EdgePools;
use crate::compile::intent::Intent;
use crate::compile::{Problem, Snapshot};

/// A name, and the namespace that holds it.
type Held<'a> = (&'a str, &'a str);

pub struct Decision<'a> {
    /// For each claim.
    pub is_granted: Vec<bool>,
    /// From each name that a Domain holds to its claim.
    pub domains: HashMap<&'a str, usize>,
    /// The names that a second namespace asks for, each with its holder.
    pub contested: BTreeMap<&'a str, &'a str>,
    /// The reservations whose Domain is there, and names nothing now.
    pub dormant: HashSet<&'a str>,
}

#[derive(Default)]
struct Holders<'a> {
    by_name: HashMap<&'a str, &'a str>,
    /// By what follows the `*.`.
    wildcards: HashMap<&'a str, Held<'a>>,
    /// By what follows the first label: one name for each of the first two namespaces.
    children: HashMap<&'a str, Vec<Held<'a>>>,
}

pub fn decide<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools,
    (claims, all_reservations): (&'a [Claim], &[&'a DomainReservation]),
    intents: &mut [Intent],
) -> Decision<'a> {
    let mut holders = Holders::default();
    let mut decision = Decision {
        is_granted: vec![false; claims.len()],
        domains: HashMap::new(),
        contested: BTreeMap::new(),
        dormant: HashSet::new(),
    };
    let reservations: HashMap<_, _> = (all_reservations.iter())
        .map(|it| (it.domain.as_str(), *it))
        .collect();
    let domains = claims
        .iter()
        .filter(|it| matches!(it.part, Part::Domain(_)));
    let named: HashSet<&Id> = domains.map(|it| it.id).collect();
    for reservation in all_reservations {
        let is_dormant = (reservation.owner_id())
            .is_some_and(|it| snapshot.objects.contains_key(&it) && !named.contains(&it));
        if is_dormant {
            decision.dormant.insert(&reservation.domain);
        }
        if is_dormant || reservation.is_kept() {
            holders.take((&reservation.domain, &reservation.namespace));
        }
    }
    // What `--require-domain` accepts.
    let mut reserved: HashMap<_, _> = holders.by_name.clone();
    let own_reservation = |claim: &Claim| {
        let reservation: Option<&&DomainReservation> = reservations.get(&*claim.name);
        reservation
            .copied()
            .filter(|it| it.namespace == claim.namespace())
    };

    let has_held = |claim: &Claim| snapshot.last_holder(&claim.name) == Some(claim.namespace());

    let mut order: Vec<_> = (0..claims.len()).collect();
    order.sort_by_cached_key(|index| {
        let claim = &claims[*index];
        let is_domain = matches!(claim.part, Part::Domain(_));
        let standing = match own_reservation(claim) {
            Some(it) if is_domain && it.owner_id().as_ref() == Some(claim.id) => 0,
            Some(_) => 1,
            _ if has_held(claim) => 2,
            _ if claim.place == Place::Nowhere => 4,
            _ => 3,
        };
        (needs_domain(snapshot, claim), standing)
    });
    for index in order {
        let claim = &claims[index];
        let (name, namespace, field) = (&*claim.name, claim.namespace(), claim.field);
        let outcome = &mut intents[claim.intent].outcome;
        let is_domain = matches!(claim.part, Part::Domain(_));
        let is_held = holders.by_name.get(name) == Some(&namespace);
        if claim.place == Place::Internal {
            decision.is_granted[index] = true;
            continue;
        }
        let has_standing = || is_held || has_held(claim) || own_reservation(claim).is_some();
        let is_covered = || holders.covers((name, namespace)) && pools.base_above(name).is_none();
        if claim.place == Place::Nowhere && !has_standing() && !is_covered() {
            continue;
        }
        let conflict = |why: String| Problem::new(Reason::HostConflict, format!("{field}: {why}"));
        let problem = if let Some(rival) = holders.rival((name, namespace)).filter(|_| !is_held) {
            decision.contested.insert(rival.0, rival.1);
            conflict(taken(name, rival))
        } else if !is_held
            && name
                .strip_prefix("*.")
                .is_some_and(|it| pools.is_base_domain(it))
        {
            conflict(format!(
                "{name} would take every subdomain of a pool's base domain; name single hosts"
            ))
        } else if let Some(first) = decision.domains.get(name).filter(|_| is_domain) {
            let first = claims[*first].id;
            conflict(format!("{name} belongs to {first}; delete one of the two"))
        } else if needs_domain(snapshot, claim) && !is_reserved(claim, &reserved) {
            Problem::absence(Reason::DomainRequired, undeclared(claim))
        } else {
            holders.take((name, namespace));
            if is_domain {
                decision.domains.insert(name, index);
                reserved.insert(name, namespace);
            }
            decision.is_granted[index] = true;
            continue;
        };
        outcome.skip_rule(problem);
    }
    decision
}

impl<'a> Holders<'a> {
    /// What another namespace holds that the name would overlap.
    fn rival(&self, (name, namespace): Held) -> Option<Held<'a>> {
        let same = self
            .by_name
            .get_key_value(name)
            .map(|(name, it)| (*name, *it));
        let (above, below) = match name.split_once('.') {
            Some(("*", parent)) => (None, self.children.get(parent)),
            Some((_, parent)) => (self.wildcards.get(parent), None),
            None => (None, None),
        };
        let others = above
            .into_iter()
            .chain(below.into_iter().flatten())
            .copied();
        same.into_iter().chain(others).find(|it| it.1 != namespace)
    }

    /// Whether the namespace would get the name's requests by a wildcard, or by rules without a host.
    fn covers(&self, (name, namespace): Held) -> bool {
        let wildcard = name.split_once('.').and_then(|it| self.wildcards.get(it.1));
        wildcard.map(|it| &it.1).or(self.by_name.get(ANY_HOST)) == Some(&namespace)
    }

    fn take(&mut self, held: Held<'a>) {
        self.by_name.insert(held.0, held.1);
        match held.0.split_once('.') {
            Some(("*", parent)) => drop(self.wildcards.insert(parent, held)),
            Some((_, parent)) => {
                let known = self.children.entry(parent).or_default();
                if known.len() < 2 && known.iter().all(|it| it.1 != held.1) {
                    known.push(held);
                }
            }
            None => {}
        }
    }
}

/// A random subdomain needs none, since nobody chose it.
fn needs_domain(snapshot: &Snapshot, claim: &Claim) -> bool {
    match claim.part {
        Part::Domain(_) | Part::Binding(_) => false,
        Part::Rules(_, host) if host.name == HostName::Random => false,
        _ => snapshot.settings.require_domain,
    }
}

fn is_reserved(claim: &Claim, reserved: &HashMap<&str, &str>) -> bool {
    let has = |name: &str| reserved.get(name) == Some(&claim.namespace());
    has(&claim.name) || wildcard_over(&claim.name).is_some_and(|it| has(&it))
}

fn undeclared(claim: &Claim) -> String {
    let (field, namespace) = (claim.field, claim.namespace());
    match &*claim.name {
        ANY_HOST => format!("{field}: --require-domain allows no rule without a host; name one"),
        name => format!(
            "{field}: {name} has no Domain in namespace {namespace}, which --require-domain \
             demands; create one"
        ),
    }
}

fn taken(name: &str, (held, namespace): Held) -> String {
    match name {
        ANY_HOST => {
            format!("the rules without a host belong to namespace {namespace}; name a host")
        }
        _ if name == held => format!("{name} belongs to namespace {namespace}; use another name"),
        _ => format!(
            "{name} overlaps {held}, which belongs to namespace {namespace}; use another name"
        ),
    }
}
