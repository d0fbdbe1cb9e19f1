//! What each TunnelAccount may use, and whom each TunnelBinding leads to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_api::field::quote;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;
use smartnat_api::pool;
use smartnat_api::selector::Labels;
use smartnat_api::status::Reason;
use smartnat_api::tunnel_account::{self, AccountDetails};
use smartnat_api::tunnel_binding::{Binding, User};

use super::intent::Intent;
use super::{Facts, Problem, Snapshot};

/// Whom a pool may be granted to.
#[derive(Clone, Copy)]
pub enum Grantee<'a> {
    Namespace(Option<&'a Labels>),
    /// `None` while it is missing or invalid.
    Account(Option<&'a tunnel_account::Spec>),
}

impl Grantee<'_> {
    pub fn has(self, name: &str, pool: &pool::Spec) -> bool {
        match self {
            Self::Namespace(labels) => pool.selector.selects(labels),
            Self::Account(account) => account.is_some_and(|it| it.has_pool(name)),
        }
    }
}

impl Snapshot {
    /// `None` unless it is valid.
    pub fn account(&self, name: &str) -> Option<&tunnel_account::Spec> {
        match &self.objects.get(&id(name))?.spec {
            Ok(Spec::TunnelAccount(spec)) => Some(spec),
            _ => None,
        }
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = (&Arc<str>, &tunnel_account::Spec)> {
        self.of_kind(Kind::TunnelAccount)
            .filter_map(|(id, it)| match &it.spec {
                Ok(Spec::TunnelAccount(spec)) => Some((&id.key.name, spec)),
                _ => None,
            })
    }

    pub(super) fn takes_connectors(&self, pool: &str) -> bool {
        self.accounts().any(|(_, it)| it.has_pool(pool))
    }

    pub(super) fn grantee(&self, namespace: &str) -> Grantee<'_> {
        // A file may have a namespace that only looks like an account's.
        let is_account =
            |name: &&str| self.objects.contains_key(&id(name)) || self.has_bindings(name);
        match tunnel_account::of_namespace(namespace).filter(is_account) {
            Some(name) => Grantee::Account(self.account(name)),
            None => Grantee::Namespace(self.namespaces.get(namespace)),
        }
    }

    fn has_bindings(&self, account: &str) -> bool {
        let prefix = format!("{account}.");
        let mut from = (self.objects).range(Kind::TunnelBinding.id(Key::new("", &prefix))..);
        (from.next()).is_some_and(|(id, _)| {
            id.kind == Kind::TunnelBinding && id.key.name.starts_with(&prefix)
        })
    }

    pub(super) fn check_account(&self, name: &str) -> Result<&tunnel_account::Spec, Problem> {
        self.account(name).ok_or_else(|| {
            let id = id(name);
            let message = match self.objects.contains_key(&id) {
                true => format!("spec.account: {id} is invalid; see its status"),
                false => format!(
                    "spec.account: {id} is missing; apply it again within ten minutes, or its ports \
                     and names are freed"
                ),
            };
            Problem::absence(Reason::KeyNotAccepted, message)
        })
    }

    /// Checks that the account lists the name, or that it is a subdomain of one of its pools.
    pub(crate) fn check_domain(&self, account: &str, name: &str) -> Result<(), Problem> {
        let spec = self.check_account(account)?;
        let parent = name.split_once('.').filter(|it| it.0 != "*").map(|it| it.1);
        let mut pools = self
            .of_kind(Kind::AddressPool)
            .filter(|(id, _)| spec.has_pool(&id.key.name));
        let is_subdomain = pools.any(|(id, object)| {
            let base = match self.granting_pool(id) {
                Some(pool) => pool.edge.as_ref().and_then(|it| it.base_domain.as_deref()),
                None => (object.edge_record.as_ref()).and_then(|it| it.base_domain.as_deref()),
            };
            base.is_some() && base == parent
        });
        if is_subdomain || spec.has_domain(name) {
            return Ok(());
        }
        let message = format!(
            "{} is not granted to account {account}; use a subdomain, or have it added to the \
             account's spec.domains",
            quote(name)
        );
        Err(Problem::new(Reason::DomainNotGranted, message))
    }

    /// Checks that the account lists a chosen port, or that it is in the range of each pool that may give it.
    pub(crate) fn check_port(
        &self,
        (account, binding): (&str, &Id),
        pool: Option<&str>,
        port: Option<u16>,
    ) -> Result<(), Problem> {
        let spec = self.check_account(account)?;
        let Some(port) = port.filter(|port| !spec.ports.contains(port)) else {
            return Ok(());
        };
        let pools = (self.of_kind(Kind::AddressPool).map(|it| it.0))
            .filter(|id| spec.has_pool(&id.key.name) && pool.is_none_or(|it| *it == *id.key.name));
        let mut pools = Vec::from_iter(pools);
        // Once it has the port, a pool that is added elsewhere must not close it.
        let mut recorded = self
            .objects
            .get(binding)
            .into_iter()
            .flat_map(|it| &it.recorded);
        if let Some(held) = recorded.find(|it| it.port == port) {
            let is_home = |id: &&Id| self.pool_has(Some(&id.key.name), held.address);
            if pools.iter().any(is_home) {
                pools.retain(is_home);
            }
        }
        match pools.into_iter().find(|id| {
            self.granting_pool(id)
                .is_some_and(|it| !it.ports.contains(&port))
        }) {
            None => Ok(()),
            Some(pool) => {
                let message = format!(
                    "port {port} is outside the range of {pool}, and is not granted to account {account}; \
                     choose another port or pool, or have it added to the account's spec.ports"
                );
                Err(Problem::new(Reason::AddressNotAllowed, message))
            }
        }
    }

    pub(crate) fn pool_has(&self, pool: Option<&str>, address: IpAddr) -> bool {
        let pool = pool.and_then(|it| self.granting_pool(&Kind::AddressPool.id(Key::new("", it))));
        pool.is_some_and(|it| it.contains(address))
    }

    /// The first user that has a session here, and those that share a key with it. Two clusters with
    /// keys of their own may lead to different databases, so they never serve together. While no user
    /// has a session, all count.
    pub(crate) fn serving_users<'a>(&self, id: &Id, binding: &'a Binding) -> Vec<&'a User> {
        let keys = |user: &'a User| {
            let live = self.live_users.get(id).into_iter().flatten();
            live.filter(|it| it.0 == user.site).map(|it| &it.1)
        };
        let mut users: Vec<_> = binding
            .users
            .iter()
            .filter(|it| it.mode.is_some())
            .collect();
        if let Some(first) = users.iter().copied().find(|it| keys(it).next().is_some()) {
            users.retain(|user| keys(user).any(|key| keys(first).any(|it| it == key)));
        }
        users
    }
}

/// Counts each account's bindings, and reports an account that no connector could reach.
pub fn check(snapshot: &Snapshot, intents: &mut [Intent]) {
    let mut usage = HashMap::<_, AccountDetails>::new();
    for binding in intents.iter().filter_map(|it| it.object.binding()) {
        let usage = usage.entry(&*binding.account).or_default();
        match binding.protocol {
            Some(_) => usage.ports += 1,
            None => usage.domains += 1,
        }
    }
    let edges = intents.iter().filter(|it| match it.spec {
        Some(Spec::AddressPool(pool)) => pool.edge.is_some(),
        _ => it.id.kind == Kind::AddressPool && !it.outcome.grants.is_empty(),
    });
    let edges: Vec<_> = edges.map(|it| &it.id.key.name).collect();
    let mut owners = HashMap::<_, Vec<_>>::new();
    for (name, spec) in snapshot.accounts() {
        for key in &spec.keys {
            owners.entry(&key.sha256).or_default().push(&**name);
        }
    }
    for intent in intents {
        let (Some(Spec::TunnelAccount(spec)), name) = (intent.spec, &*intent.id.key.name) else {
            continue;
        };
        intent.outcome.facts = Facts::Account(usage.remove(name).unwrap_or_default());
        let is_missing = |it: &&String| {
            !(snapshot.objects).contains_key(&Kind::AddressPool.id(Key::new("", it)))
        };
        if let Some(pool) = spec.pools.iter().flatten().find(is_missing) {
            (intent.outcome).warn(format!("spec.pools: there is no AddressPool \"{pool}\""));
        }
        if !edges.iter().any(|it| spec.has_pool(it)) {
            let message = "spec.pools: it has no pool with an edge, so no connector can connect; \
                           name one, or give one spec.edge";
            (intent.outcome).report(Problem::absence(Reason::AddressNotAllowed, message.into()));
        }
        for key in &spec.keys {
            if let Some(other) = owners[&key.sha256].iter().find(|it| **it != name) {
                let message = format!(
                    "spec.keys: account {other} has the key {} too, so it works for neither; make a new one",
                    key.name
                );
                (intent.outcome).report(Problem::new(Reason::KeyNotAccepted, message));
            }
        }
    }
}

fn id(account: &str) -> Id {
    Kind::TunnelAccount.id(Key::new("", account))
}
