//! Judges one wish by its key's scopes, and by its account's grants and quotas.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use smartnat_api::field::quote;
use smartnat_api::kind::Id;
use smartnat_api::status::Reason;
use smartnat_api::tunnel_account::{self, AccountKey, AccountName, Scope};
use smartnat_api::tunnel_binding::{self, Binding, MAX_SOURCES, MAX_USERS, User};

use crate::compile::Snapshot;
use crate::index::Index;
use crate::tunnel::{Claim, Hold, Memory, Refusal, Session, Wish, udp_alias};

/// How long a transient site's bindings outlive its last session, at most. They are renewed halfway.
const LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// All accounts share the kernel's map of prefixes with the gateway's own objects.
const MAX_ACCOUNT_PREFIXES: usize = 40_000;

#[derive(Clone)]
pub struct Asker<'a> {
    session: &'a Session,
    account: &'a tunnel_account::Spec,
    key: &'a AccountKey,
    /// A key that may not reserve has sites of its own, so that it cannot release what another holds.
    pub site: String,
}

pub struct Request<'a> {
    pub asker: Asker<'a>,
    pub wish: &'a Wish,
    pub memory: Memory,
    pub in_doubt: &'a BTreeSet<String>,
}

#[derive(Default)]
pub struct Usage {
    ports: u32,
    domains: u32,
    prefixes: usize,
}

pub struct Admission<'a> {
    pub index: &'a Index,
    pub id: &'a Id,
    pub request: &'a Request<'a>,
    pub now: Timestamp,
}

impl<'a> Asker<'a> {
    /// `None` if its key is gone. The edge is then about to end the session.
    pub fn of(snapshot: &'a Snapshot, session: &'a Session) -> Option<Self> {
        let account = snapshot.account(&session.account)?;
        let key = account.keys.iter().find(|it| *it.name == *session.key)?;
        let prefix = if key.scopes.contains(&Scope::Reserve) {
            'r'
        } else {
            'c'
        };
        Some(Self {
            session,
            account,
            key,
            site: format!("{prefix}-{}", session.site),
        })
    }

    pub fn may_connect(&self) -> bool {
        self.key.scopes.contains(&Scope::Connect)
    }

    pub fn binding_of(&self, wish: &Wish) -> Id {
        tunnel_binding::id(
            &self.session.account,
            wish.claim.protocol(),
            &self.claim(wish),
        )
    }

    /// No alias has a space, so none can stand for an object's own port.
    fn claim(&self, wish: &Wish) -> String {
        match &wish.claim {
            Claim::Host(name) | Claim::Alias { alias: name, .. } => name.clone(),
            Claim::UdpPort(port) => udp_alias(*port),
            Claim::Port(_) => {
                let object = wish.serve.as_ref().map_or("", |it| &it.object);
                format!("{object} at {}", self.site)
            }
        }
    }

    pub fn lacks(&self, scope: Scope) -> Option<Refusal> {
        let word = format!("{scope:?}").to_ascii_lowercase();
        let message = format!(
            "the key {} lacks the scope {word}; use a key that has it",
            self.key.name
        );
        (!self.key.scopes.contains(&scope)).then(|| Refusal::new(Reason::ScopeMissing, message))
    }
}

impl Usage {
    pub fn add(&mut self, binding: &Binding) {
        self.prefixes += prefixes(binding);
        match binding.protocol {
            Some(_) => self.ports += 1,
            None => self.domains += 1,
        }
    }
}

impl Admission<'_> {
    /// Returns the binding as it is to be, and why the wish is not met in whole.
    pub fn run(
        &self,
        old: Option<Binding>,
        usage: &mut Usage,
    ) -> (Option<Binding>, Option<Refusal>) {
        let Request { asker, wish, .. } = self.request;
        let cannot_hold = wish.hold.as_ref().and_then(|_| asker.lacks(Scope::Reserve));
        let cannot_serve = wish
            .serve
            .as_ref()
            .and_then(|_| asker.lacks(Scope::Connect));
        let hold = wish.hold.as_ref().filter(|_| cannot_hold.is_none());
        let serves = wish.serve.is_some() && cannot_serve.is_none();
        let lack = cannot_hold.or(cannot_serve);
        let edited = match hold.is_some() || serves {
            true => self.edit(old.as_ref(), hold, serves, usage),
            false => Err(Refusal::new(Reason::Invalid, "it asks for nothing")),
        };
        match edited {
            Ok(new) => {
                match &old {
                    None => usage.add(&new),
                    Some(old) => {
                        usage.prefixes =
                            (usage.prefixes + prefixes(&new)).saturating_sub(prefixes(old))
                    }
                }
                (Some(new), lack)
            }
            // What the site has stays its own, closed.
            Err(refusal) => {
                let mut old = old;
                let users = old.iter_mut().flat_map(|it| &mut it.users);
                (users.filter(|it| it.site == asker.site)).for_each(|it| it.mode = None);
                (old, lack.or(Some(refusal)))
            }
        }
    }

    fn edit(
        &self,
        old: Option<&Binding>,
        hold: Option<&Hold>,
        serves: bool,
        usage: &Usage,
    ) -> Result<Binding, Refusal> {
        let Request { asker, wish, .. } = self.request;
        self.check_grants()?;
        if let (Claim::Alias { alias, .. }, None) = (&wish.claim, hold)
            && !old.is_some_and(Binding::is_reserved)
        {
            let message = format!(
                "account {} has no port with the alias {}; reserve it with a key of that account",
                asker.session.account,
                quote(alias)
            );
            return Err(Refusal::new(Reason::PortNotFound, message));
        }
        let mut binding = match old {
            Some(old) if old.claim == asker.claim(wish) => old.clone(),
            None if !self
                .index
                .snapshot
                .objects
                .get(self.id)
                .is_some_and(|it| it.spec.is_err()) =>
            {
                self.create(usage)?
            }
            _ => {
                let message = format!("{} is in the way at the gateway; have it deleted", self.id);
                return Err(Refusal::new(Reason::Invalid, message));
            }
        };
        self.join(&mut binding, hold, serves);
        self.place(&mut binding)?;
        if old != Some(&binding) {
            check_storable(&binding)?;
        }
        let added = prefixes(&binding).saturating_sub(old.map_or(0, prefixes));
        if added > 0 && usage.prefixes + added > MAX_ACCOUNT_PREFIXES {
            let message = format!(
                "the source lists of one account may have {MAX_ACCOUNT_PREFIXES} prefixes in all; shorten them"
            );
            return Err(Refusal::new(Reason::CapacityExceeded, message));
        }
        Ok(binding)
    }

    fn check_grants(&self) -> Result<(), Refusal> {
        let Request { asker, wish, .. } = self.request;
        let name = &*asker.session.account;
        if let Some(pool) = wish
            .pool
            .as_deref()
            .filter(|it| !asker.account.has_pool(it))
        {
            let message = format!(
                "account {name} may not use the AddressPool {}; name another, or have it added to spec.pools",
                quote(pool)
            );
            return Err(Refusal::new(Reason::AddressNotAllowed, message));
        }
        (self.index.snapshot.check_port(
            (name, self.id),
            wish.pool.as_deref(),
            wish.claim.chosen_port(),
        ))
        .map_err(|it| Refusal::new(it.reason, it.message))?;
        match &wish.claim {
            Claim::Host(host) => (self.index.snapshot.check_domain(name, host))
                .map_err(|it| Refusal::new(it.reason, it.message)),
            Claim::Alias { alias, .. } => (smartnat_api::values::alias(alias).map(drop))
                .map_err(|why| Refusal::new(Reason::Invalid, format!("{} {why}", quote(alias)))),
            Claim::Port(_) | Claim::UdpPort(_) => Ok(()),
        }
    }

    fn create(&self, usage: &Usage) -> Result<Binding, Refusal> {
        let Request {
            asker,
            wish,
            memory,
            ..
        } = self.request;
        let (limits, protocol) = (asker.account.limits, wish.claim.protocol());
        let (used, limit, what) = match protocol {
            Some(_) => (usage.ports, limits.ports, "ports"),
            None => (usage.domains, limits.domains, "domains"),
        };
        if used >= limit {
            let message = format!(
                "account {} has all of its {limit} {what}; free one, or have spec.limits.{what} raised",
                asker.session.account
            );
            return Err(Refusal::new(Reason::QuotaExceeded, message));
        }
        Ok(Binding {
            account: AccountName::new(&asker.session.account),
            claim: asker.claim(wish),
            protocol,
            pool: None,
            port: None,
            former_port: memory.port.filter(|it| *it != 0 && protocol.is_some()),
            creator: None,
            retained: false,
            users: Vec::new(),
        })
    }

    fn join(&self, binding: &mut Binding, hold: Option<&Hold>, serves: bool) {
        let Request {
            asker,
            wish,
            memory,
            in_doubt,
        } = self.request;
        let position = binding.users.iter().position(|it| it.site == asker.site);
        let old = position.map(|it| &binding.users[it]);
        let doubtful = old
            .and_then(|it| it.holder.clone())
            .filter(|it| in_doubt.contains(it));
        let expires = (old.and_then(|it| it.expires)).filter(|it| *it > self.now + LIFETIME / 2);
        let serve = wish.serve.as_ref().filter(|_| serves);
        let user = User {
            site: asker.site.clone(),
            holder: hold.map(|it| it.object.clone()).or(doubtful),
            object: wish.serve.as_ref().map(|it| it.object.clone()),
            mode: serve.map(|it| it.mode),
            sources: serve.map_or_else(Arc::default, |it| it.sources.to_rules()),
            expires: (asker.session.is_transient).then(|| expires.unwrap_or(self.now + LIFETIME)),
        };
        if let Some(hold) = hold {
            if !binding.is_reserved() {
                binding.creator = (!memory.is_adopted).then(|| asker.site.clone());
                binding.retained = memory.is_adopted;
            }
            if binding.creator.as_ref() == Some(&asker.site) {
                binding.retained = hold.retains;
            }
        }
        let has_holder = user.holder.is_some();
        match position {
            Some(position) => binding.users[position] = user,
            None => binding.users.push(user),
        }
        if !has_holder {
            release(binding, &asker.site);
        }
    }

    /// Its creator or its only user says where it is. Any other must be content with that.
    fn place(&self, binding: &mut Binding) -> Result<(), Refusal> {
        let Request { asker, wish, .. } = self.request;
        let port = wish.claim.chosen_port();
        let is_alone = binding.users.len() == 1 && !binding.retained;
        let is_new = !self.index.snapshot.objects.contains_key(self.id) && binding.users.len() == 1;
        if is_alone || is_new || binding.creator.as_ref() == Some(&asker.site) {
            (binding.pool, binding.port) = (wish.pool.clone(), port);
            return Ok(());
        }
        let granted = self
            .index
            .outcomes()
            .get(self.id)
            .and_then(|it| it.ports().next());
        let is_in_pool = wish.pool.is_none()
            || wish.pool == binding.pool
            || granted.is_some_and(|it| {
                self.index
                    .snapshot
                    .pool_has(wish.pool.as_deref(), it.address)
            });
        if is_in_pool
            && port.is_none_or(|it| Some(it) == binding.port.or(granted.map(|it| it.port)))
        {
            return Ok(());
        }
        let message = format!(
            "account {} has {} already, on another port or pool; leave out port and pool, or use another name",
            binding.account,
            quote(&binding.claim)
        );
        let reason = binding
            .protocol
            .map_or(Reason::HostConflict, |_| Reason::PortConflict);
        Err(Refusal::new(reason, message))
    }
}

/// Call once the site no longer holds it. A site that has adopted it keeps it from being deleted.
pub fn release(binding: &mut Binding, site: &str) {
    if binding.creator.take_if(|it| it == site).is_some() {
        binding.retained |= binding.users.iter().any(|it| it.holder.is_some());
    }
}

fn prefixes(binding: &Binding) -> usize {
    binding.users.iter().map(|it| it.sources.len()).sum()
}

/// What would not read back as it is would be written again and again.
fn check_storable(binding: &Binding) -> Result<(), Refusal> {
    if prefixes(binding) > MAX_SOURCES || binding.users.len() > MAX_USERS {
        let message = format!(
            "a gateway takes up to {MAX_SOURCES} prefixes and {MAX_USERS} sites for one port or \
             name; shorten its source lists"
        );
        return Err(Refusal::new(Reason::CapacityExceeded, message));
    }
    match Binding::deserialize(json!(binding)) {
        Ok(same) if same == *binding => Ok(()),
        Ok(_) => Err(Refusal::new(
            Reason::Invalid,
            "it is not in its normal form",
        )),
        Err(error) => Err(Refusal::new(Reason::Invalid, error.to_string())),
    }
}
