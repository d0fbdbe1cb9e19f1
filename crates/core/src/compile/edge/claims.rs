//! The hosts that each object asks for, by their whole names.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::{Object, Spec};
use smartnat_api::routing::{ANY_HOST, HostName, HostRules, Routing};
use smartnat_api::status::Reason;
use smartnat_api::tunnel_binding::Binding;
use smartnat_api::{domain, values};

use super::pools::{EdgePools, Request};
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
    /// Its routes are closed, because it cannot have its pool, or its Domain is not ready.
    pub refusal: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Domain(&'a domain::Spec),
    /// The host as the last table had it, for an object that has become invalid.
    Former(&'a Host),
    Rules(&'a Routing, &'a HostRules),
    Binding(&'a Binding),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A position among the pools. The object, or its Domain, names it.
    Named(usize),
    Default(usize),
    Internal,
    /// It has no pool. It only closes its paths, on a host that its namespace had or covers.
    Nowhere,
}

/// By namespace, and by the name as it is written or in whole: the pool that a Domain names, or the
/// Domain if it is invalid or has no pool.
pub type DomainPools = HashMap<Key, Result<Arc<str>, Id>>;

struct Collector<'a, 'b> {
    snapshot: &'a Snapshot,
    pools: &'b EdgePools<'a>,
    domains: Cow<'b, DomainPools>,
    claims: Vec<Claim<'a>>,
}

impl<'a> Claim<'a> {
    pub fn namespace(&self) -> &'a str {
        match self.part {
            Part::Binding(binding) => binding.account.namespace(),
            _ => &self.id.key.namespace,
        }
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

/// The claims of all Domains, and what these ask of other objects' hosts.
pub fn of_all_domains<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    intents: &mut [Intent<'a>],
) -> (Vec<Claim<'a>>, DomainPools) {
    let mut all = Collector::of_domains(snapshot, pools, intents);
    all.close_reserved();
    (all.claims, all.domains.into_owned())
}

/// The claims of the Domains among `intents`.
pub fn of_domains<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    intents: &mut [Intent<'a>],
) -> Vec<Claim<'a>> {
    Collector::of_domains(snapshot, pools, intents).claims
}

/// Adds the claims of Ingresses and Tunnels to those of Domains, the oldest object's first.
pub fn with_routes<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    (claims, domains): (Vec<Claim<'a>>, &DomainPools),
    intents: &mut [Intent<'a>],
) -> Vec<Claim<'a>> {
    let mut all = Collector {
        snapshot,
        pools,
        domains: Cow::Borrowed(domains),
        claims,
    };
    let mut former = former_hosts(snapshot, intents);
    for (index, intent) in intents.iter_mut().enumerate() {
        for (name, host) in former.remove(intent.id).unwrap_or_default() {
            all.add_former(index, intent.id, name, host);
        }
        if let Some(routing) = intent.object.routing() {
            (routing.hosts.iter()).for_each(|host| all.add_rules(index, intent, routing, host));
        }
        if let Some(binding) = intent.object.binding().filter(|it| it.protocol.is_none()) {
            all.add_binding(index, intent, binding);
        }
    }
    all.claims
}

impl<'a, 'b> Collector<'a, 'b> {
    fn of_domains(
        snapshot: &'a Snapshot,
        pools: &'b EdgePools<'a>,
        intents: &mut [Intent<'a>],
    ) -> Self {
        let mut all = Self {
            snapshot,
            pools,
            domains: Cow::default(),
            claims: Vec::new(),
        };
        for (index, intent) in intents.iter_mut().enumerate() {
            match intent.spec {
                Some(Spec::Domain(spec)) => all.add_domain(index, intent, spec),
                None if intent.id.kind == Kind::Domain => {
                    all.close_name(intent.id, intent.object.closed_name.as_deref());
                }
                _ => {}
            }
        }
        all
    }

    fn add_domain(&mut self, index: usize, intent: &mut Intent<'a>, spec: &'a domain::Spec) {
        let Some((name, field)) = spec.name() else {
            return;
        };
        let wanted = spec.pool.as_deref();
        let pool = match self.pools.choose(request(intent, &name, field), wanted) {
            Ok(pool) => pool,
            Err(problem) => {
                self.close_name(intent.id, Some(&name));
                return intent.outcome.report(problem);
            }
        };
        let whole = self.whole_name(&name, pool, intent);
        if let Some(wanted) = wanted {
            for name in written(&name).into_iter().chain([&*whole]) {
                let key = intent.id.key.sibling(name.into());
                (self.domains.to_mut().entry(key)).or_insert(Ok(wanted.into()));
            }
        }
        self.claims.push(Claim {
            intent: index,
            id: intent.id,
            name: whole,
            field,
            part: Part::Domain(spec),
            place: wanted.map_or(Place::Default(pool), |_| Place::Named(pool)),
            refusal: None,
        });
    }

    /// The Domain may be meant to keep its host on a private pool.
    fn close_name(&mut self, domain: &'a Id, name: Option<&HostName>) {
        if let Some(name) = name.and_then(written) {
            (self.domains.to_mut()).insert(domain.key.sibling(name.into()), Err(domain.clone()));
        }
    }

    /// Closes the names that are reserved for a Domain which has no claim. Call it after all Domains.
    fn close_reserved(&mut self) {
        let claiming: HashSet<_> = self.claims.iter().map(|it| it.id).collect();
        for reservation in self.snapshot.domain_reservations() {
            let owner = reservation.owner_id().filter(|it| !claiming.contains(it));
            let Some((id, _)) = owner.and_then(|it| self.snapshot.objects.get_key_value(&it))
            else {
                continue;
            };
            let split = reservation.domain.split_once('.');
            let label = split.filter(|(_, parent)| self.pools.is_base_domain(parent));
            for name in label
                .map(|it| it.0)
                .into_iter()
                .chain([&*reservation.domain])
            {
                self.close_name(id, Some(&HostName::Full(name.into())));
            }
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
                _ if values::is_internal(name) => Place::Internal,
                Some((pool, _)) => Place::Default(pool),
                None => Place::Nowhere,
            },
            refusal: None,
        });
    }

    /// A name that is no longer granted is free. One that has no pool for now stays, closed.
    fn add_binding(&mut self, index: usize, intent: &mut Intent<'a>, binding: &'a Binding) {
        const FIELD: &str = "spec.claim";
        let name: Arc<str> = binding.claim.as_str().into();
        let whole = HostName::Full(name.clone());
        let place = (self.snapshot.check_domain(&binding.account, &name))
            .and_then(|()| self.place(request(intent, &whole, FIELD), binding.pool.as_deref()));
        let place = match place {
            Err(problem) if problem.reason == Reason::DomainNotGranted => {
                return intent.outcome.skip_rule(problem);
            }
            place => place.map_err(|it| intent.outcome.skip_rule(it)),
        };
        self.claims.push(Claim {
            intent: index,
            id: intent.id,
            name,
            field: FIELD,
            part: Part::Binding(binding),
            place: place.unwrap_or(Place::Nowhere),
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
        if self.snapshot.settings.is_connector && written(&host.name) == Some(ANY_HOST) {
            // A default backend still serves the hosts that the Ingress names.
            if routing.hosts.len() == 1 || host.rules.iter().any(|it| !it.is_fallback) {
                let message = format!(
                    "{}: a gateway takes no rule without a host; name one",
                    host.field
                );
                (intent.outcome).skip_rule(Problem::new(Reason::DomainRequired, message));
            }
            return;
        }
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
        let request = request(intent, &host.name, &host.field);
        let chosen = match self.domain_of(&id.key, &host.name) {
            // Without any pool, that is the cause for both.
            Some(Err(domain)) if self.pools.granted_to(namespace).next().is_some() => {
                let message = format!("{}: {domain} is not ready; see its status", host.field);
                Err(Problem::new(Reason::DomainRequired, message))
            }
            domain => self.place(
                request,
                (routing.pool.as_deref()).or(domain.and_then(Result::ok)),
            ),
        };
        claim.place = chosen.unwrap_or_else(|problem| {
            claim.refusal = Some(problem.message.as_str().into());
            intent.outcome.skip_rule(problem);
            self.place(request, None).unwrap_or(Place::Nowhere)
        });
        claim.name = match (&host.name, claim.place.pool()) {
            (name, Some(pool)) => self.whole_name(name, pool, intent),
            (HostName::Full(name), None) => name.clone(),
            (_, None) => return,
        };
        self.claims.push(claim);
    }

    fn place(&self, request: Request, wanted: Option<&str>) -> Result<Place, Problem> {
        let position = self.pools.choose(request, wanted)?;
        let (pool, is_random) = (&self.pools.all[position], *request.name == HostName::Random);
        if is_random && self.snapshot.settings.is_from_files && pool.announces() {
            let message = format!(
                "{}: is missing, and each node that announces {} from files would choose another \
                 random one; give subdomain or domain",
                request.name_field, pool.id
            );
            return Err(Problem::new(Reason::AddressNotAllowed, message));
        }
        Ok(wanted.map_or(Place::Default(position), |_| Place::Named(position)))
    }

    fn domain_of(&self, user: &Key, name: &HostName) -> Option<Result<&str, &Id>> {
        let find = |name: &str| Some(self.domains.get(&user.sibling(name.into()))?.as_deref());
        match name {
            _ if self.domains.is_empty() => None,
            HostName::Full(name) => find(name).or_else(|| find(&wildcard_over(name)?)),
            HostName::Subdomain(label) => find(label).or_else(|| {
                let mut bases = self.pools.all.iter().filter_map(|it| it.base_domain);
                bases.find_map(|base| find(&format!("{label}.{base}")))
            }),
            HostName::Random => None,
        }
    }

    fn whole_name(&self, name: &HostName, pool: usize, intent: &Intent) -> Arc<str> {
        let base = self.pools.all[pool].base_domain.unwrap_or_default();
        match name {
            HostName::Full(name) => name.clone(),
            HostName::Subdomain(label) => format!("{label}.{base}").into(),
            HostName::Random => format!("{}.{base}", random_label(intent.id, intent.object)).into(),
        }
    }
}

fn request<'a>(intent: &Intent<'a>, name: &'a HostName, name_field: &'a str) -> Request<'a> {
    Request {
        namespace: intent.namespace(),
        object: intent.object,
        name,
        name_field,
        pool_field: pool_field(intent.id.kind),
    }
}

fn written(name: &HostName) -> Option<&str> {
    match name {
        HostName::Full(name) => Some(name),
        HostName::Subdomain(label) => Some(label),
        HostName::Random => None,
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

/// The uid is what is random.
fn random_label(id: &Id, object: &Object) -> String {
    let mut hash = values::stable_hash(&format!("{}/{}", id.key, object.uid));
    let digits = (0..RANDOM_LABEL_CHARS).filter_map(|_| {
        let digit = (hash % 36) as u32;
        hash /= 36;
        char::from_digit(digit, 36)
    });
    digits.collect()
}
