//! The hosts that each object asks for, by their whole names.

use std::collections::HashMap;
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::{Object, Spec};
use smartnat_api::routing::{HostName, HostRules, Routing};
use smartnat_api::status::Reason;
use smartnat_api::{domain, values};

use super::pools::EdgePools;
use crate::compile::intent::Intent;
use crate::compile::{Problem, Snapshot, object_id};
use crate::edge::{Host, internal_key};

const RANDOM_LABEL_CHARS: usize = 12;

pub struct Claim<'a> {
    /// Its position among the intents.
    pub intent: usize,
    pub id: &'a Id,
    /// Its key in the table.
    pub name: Arc<str>,
    pub field: &'a str,
    pub part: Part<'a>,
    pub place: Place,
    /// Its routes are closed, because it cannot have the pool that it names.
    pub refusal: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Domain(&'a domain::Spec),
    /// The host as the last table had it, for an object that has become invalid.
    Former(&'a Host),
    Rules(&'a Routing, &'a HostRules),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A position among the pools. The object, or its Domain, names it.
    Named(usize),
    Default(usize),
    Internal,
    /// It has no pool. It only closes its paths on a host that its namespace has anyway.
    Nowhere,
}

struct Collector<'a, 'b> {
    pools: &'b EdgePools<'a>,
    /// The pools that Domains name, by namespace and by the name as it is written or in whole.
    domain_pools: HashMap<(&'a str, Arc<str>), &'a str>,
    claims: Vec<Claim<'a>>,
}

impl<'a> Claim<'a> {
    pub fn namespace(&self) -> &'a str {
        &self.id.key.namespace
    }
}

impl Place {
    pub fn pool(self) -> Option<usize> {
        match self {
            Self::Named(pool) | Self::Default(pool) => Some(pool),
            Self::Internal | Self::Nowhere => None,
        }
    }
}

/// The wildcard that matches a name.
pub fn wildcard_over(name: &str) -> Option<String> {
    Some(format!("*.{}", name.split_once('.')?.1))
}

/// Those of Domains first, and then the oldest object's first.
pub fn collect<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    intents: &mut [Intent<'a>],
) -> Vec<Claim<'a>> {
    let mut all = Collector {
        pools,
        domain_pools: HashMap::new(),
        claims: Vec::new(),
    };
    for (index, intent) in intents.iter_mut().enumerate() {
        if let Some(Spec::Domain(spec)) = intent.spec {
            all.add_domain(index, intent, spec);
        }
    }
    let mut former = former_hosts(snapshot, intents);
    for (index, intent) in intents.iter_mut().enumerate() {
        for (name, host) in former.remove(intent.id).unwrap_or_default() {
            all.add_former(index, intent.id, name, host);
        }
        if let Some(routing) = intent.object.routing() {
            (routing.hosts.iter()).for_each(|host| all.add_rules(index, intent, routing, host));
        }
    }
    all.claims
}

impl<'a> Collector<'a, '_> {
    fn add_domain(&mut self, index: usize, intent: &mut Intent<'a>, spec: &'a domain::Spec) {
        let Some((name, field)) = spec.name() else {
            return;
        };
        let (namespace, wanted) = (intent.namespace(), spec.pool.as_deref());
        let chosen = (self.pools).choose(namespace, (&name, wanted), [field, "spec.pool"]);
        let whole = (chosen.as_ref().ok()).map(|it| self.whole_name(&name, *it, intent));
        let written = spec.domain.as_deref().or(spec.subdomain.as_deref());
        for key in written.map(Into::into).into_iter().chain(whole.clone()) {
            if let Some(pool) = wanted {
                self.domain_pools.entry((namespace, key)).or_insert(pool);
            }
        }
        match (chosen, whole) {
            (Ok(pool), Some(name)) => self.claims.push(Claim {
                intent: index,
                id: intent.id,
                name,
                field,
                part: Part::Domain(spec),
                place: wanted.map_or(Place::Default(pool), |_| Place::Named(pool)),
                refusal: None,
            }),
            (chosen, _) => chosen
                .err()
                .into_iter()
                .for_each(|it| intent.outcome.report(it)),
        }
    }

    fn add_former(&mut self, index: usize, id: &'a Id, name: &Arc<str>, host: &'a Host) {
        let mut granted = self.pools.granted_to(&id.key.namespace);
        let pool = granted.find(|(_, it)| host.pools.contains(&it.site.pool));
        self.claims.push(Claim {
            intent: index,
            id,
            name: name.clone(),
            field: "spec",
            part: Part::Former(host),
            place: match pool {
                Some((pool, _)) => Place::Default(pool),
                None if host.pools.is_empty() => Place::Internal,
                None => Place::Nowhere,
            },
            refusal: None,
        });
    }

    fn add_rules(
        &mut self,
        index: usize,
        intent: &mut Intent<'a>,
        routing: &'a Routing,
        host: &'a HostRules,
    ) {
        let (id, namespace) = (intent.id, intent.namespace());
        let mut claim = Claim {
            intent: index,
            id,
            name: Arc::default(),
            field: &host.field,
            part: Part::Rules(routing, host),
            place: Place::Nowhere,
            refusal: None,
        };
        if let HostName::Full(name) = &host.name
            && values::is_internal(name)
        {
            if name.starts_with('*') {
                let message = format!("{}: a .internal name cannot be a wildcard", host.field);
                return (intent.outcome).skip_rule(Problem::new(Reason::HostConflict, message));
            }
            if self.pools.granted_to(namespace).next().is_none() {
                (intent.outcome).report(self.pools.none_granted(namespace, &host.field));
            }
            (claim.name, claim.place) = (internal_key(namespace, name).into(), Place::Internal);
            return self.claims.push(claim);
        }
        let wanted =
            (routing.pool.as_deref()).or_else(|| self.pool_of_domain(namespace, &host.name));
        let fields = [&*host.field, pool_field(id.kind)];
        let choose = |wanted| self.pools.choose(namespace, (&host.name, wanted), fields);
        claim.place = match choose(wanted) {
            Ok(pool) => wanted.map_or(Place::Default(pool), |_| Place::Named(pool)),
            Err(problem) => {
                claim.refusal = Some(problem.message.as_str().into());
                intent.outcome.skip_rule(problem);
                choose(None).map_or(Place::Nowhere, Place::Default)
            }
        };
        claim.name = match (&host.name, claim.place.pool()) {
            (name, Some(pool)) => self.whole_name(name, pool, intent),
            (HostName::Full(name), None) => name.clone(),
            (_, None) => return,
        };
        self.claims.push(claim);
    }

    fn pool_of_domain(&self, namespace: &'a str, name: &HostName) -> Option<&'a str> {
        let find = |name: &str| self.domain_pools.get(&(namespace, name.into())).copied();
        match name {
            _ if self.domain_pools.is_empty() => None,
            HostName::Full(name) => find(name).or_else(|| find(&wildcard_over(name)?)),
            HostName::Subdomain(label) => find(label),
            HostName::Random => None,
        }
    }

    fn whole_name(&self, name: &HostName, pool: usize, intent: &Intent) -> Arc<str> {
        let base = self.pools.all[pool].base_domain().unwrap_or_default();
        match name {
            HostName::Full(name) => name.clone(),
            HostName::Subdomain(label) => format!("{label}.{base}").into(),
            HostName::Random => format!("{}.{base}", random_label(intent.id, intent.object)).into(),
        }
    }
}

pub fn pool_field(kind: Kind) -> &'static str {
    match kind {
        Kind::Ingress => kind.address_field(),
        _ => "spec.pool",
    }
}

type FormerHosts<'a> = HashMap<Id, Vec<(&'a Arc<str>, &'a Host)>>;

/// For each invalid object, the hosts on which the last table had a route of it.
fn former_hosts<'a>(snapshot: &'a Snapshot, intents: &[Intent]) -> FormerHosts<'a> {
    let invalid = intents
        .iter()
        .filter(|it| matches!(it.id.kind, Kind::Ingress | Kind::Tunnel) && it.object.spec.is_err());
    let mut former: FormerHosts = invalid.map(|it| (it.id.clone(), Vec::new())).collect();
    if former.is_empty() {
        return former;
    }
    for (name, host) in &snapshot.last_table.hosts {
        for id in host.routes.iter().filter_map(|it| object_id(&it.object)) {
            if let Some(hosts) = former.get_mut(&id)
                && hosts.last().is_none_or(|(last, _)| *last != name)
            {
                hosts.push((name, host));
            }
        }
    }
    former
}

/// The uid is what is random. The hash is FNV-1a, since that of the standard library may change.
fn random_label(id: &Id, object: &Object) -> String {
    let text = format!("{}/{}", id.key, object.uid);
    let mut hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    let digits = (0..RANDOM_LABEL_CHARS).filter_map(|_| {
        let digit = (hash % 36) as u32;
        hash /= 36;
        char::from_digit(digit, 36)
    });
    digits.collect()
}
