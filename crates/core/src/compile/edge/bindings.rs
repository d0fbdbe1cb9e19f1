//! The hosts and ports that lead to connectors, and the accounts that the edge admits.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_api::kind::Id;
use smartnat_api::object::Spec;
use smartnat_api::tunnel_binding::Binding;

use super::Hosts;
use super::pools::{EdgePool, EdgePools};
use crate::compile::frontends::{Plans, Site};
use crate::compile::intent::Intent;
use crate::compile::{Snapshot, object_ref, source_union};
use crate::edge::{
    Backend, Certificate, Host, Mode, Port, Route, SecretName, Target, Transport, internal_key,
};
use crate::plan::{Frontend, Protocol, Sources};
use crate::tunnel::{Account, KeyHash};

/// `pool` is `None` for a port, and for a name that no pool serves.
pub fn host(snapshot: &Snapshot, (id, binding): (&Id, &Binding), pool: Option<&EdgePool>) -> Host {
    let users = snapshot.serving_users(id, binding);
    let parent = binding.claim.split_once('.').map(|it| it.1);
    let secret = pool
        .filter(|it| it.base_domain == parent)
        .and_then(|it| it.edge()?.certificate_secret.clone());
    // The gateway ends TLS only with the pool's own certificate, and only if no user needs to.
    let first = users.first().and_then(|it| it.mode);
    let mode = first.filter(|_| secret.is_some() && users.iter().all(|it| it.mode == first));
    let mode = mode.unwrap_or(if users.is_empty() {
        Mode::Http
    } else {
        Mode::Passthrough
    });
    let sources = Vec::from_iter(users.iter().map(|it| Sources::from_rules(&it.sources)));
    let route = (!users.is_empty()).then(|| Route {
        backends: vec![Backend {
            weight: 1,
            target: Target::Connector {
                account: (*binding.account).into(),
                binding: id.key.name.clone(),
            },
            transport: Transport::default(),
        }],
        ..Route::whole(object_ref(id), source_union::of(&sources))
    });
    Host {
        namespace: binding.account.namespace().into(),
        pools: Vec::from_iter(pool.map(|it| it.site.pool.clone())),
        mode,
        certificate: match secret.filter(|_| mode != Mode::Passthrough) {
            Some(name) => Certificate::Secret(SecretName {
                namespace: snapshot.settings.namespace.clone(),
                name,
            }),
            None => Certificate::None,
        },
        tls: None,
        routes: Vec::from_iter(route),
        has_domain: false,
    }
}

/// Opens the ports that some site serves, and returns those of this node.
pub fn plan_ports<'a>(
    snapshot: &Snapshot,
    intents: &[Intent<'a>],
    site: &Site,
    (hosts, plans): (&mut Hosts, &mut Plans<'a>),
) -> Vec<(Protocol, Port)> {
    let mut ports = Vec::new();
    for intent in intents
        .iter()
        .filter(|_| snapshot.unreadable_kinds.is_empty())
    {
        let (Some(Spec::TunnelBinding(binding)), [grant]) =
            (intent.spec, &intent.outcome.grants[..])
        else {
            continue;
        };
        let host = host(snapshot, (intent.id, binding), None);
        let is_here = !grant.is_suspended && site.addresses.contains(&grant.port.address);
        let Some(route) = host.routes.first().filter(|_| is_here) else {
            continue;
        };
        let sources = route.sources.clone();
        let frontends = &mut plans.entry(intent.id).or_default().frontends;
        frontends.insert(grant.port.listener(), Frontend::Edge { sources });
        let key: Arc<str> = internal_key(intent.namespace(), &intent.id.key.name).into();
        hosts.insert(
            key.clone(),
            super::reuse(snapshot.last_table.hosts.get(&key), host),
        );
        let address = SocketAddr::new(grant.port.address, grant.port.port);
        ports.push((grant.port.protocol, Port::relayed(address, key)));
    }
    ports
}

pub fn accounts(snapshot: &Snapshot, pools: &EdgePools) -> BTreeMap<Arc<str>, Account> {
    let offers: Vec<_> = pools.all.iter().map(|it| Arc::new(it.offer())).collect();
    let accounts = snapshot.accounts().map(|(name, spec)| {
        let keys = spec.keys.iter().map(|it| KeyHash {
            name: it.name.as_str().into(),
            sha256: it.sha256.as_str().into(),
            expires: it.expires,
        });
        let account = Account {
            keys: keys.collect(),
            max_sessions: spec.limits.sessions,
            offers: Vec::from_iter(offers.iter().filter(|it| spec.has_pool(&it.pool)).cloned()),
        };
        (name.clone(), account)
    });
    accounts.collect()
}
