//! Compares the stored bindings with what the connected sites ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::tunnel_binding::{Binding, User};

use super::admit::{Admission, Asker, Request, Usage, release};
use crate::broker_view::Decision;
use crate::compile::{Change, LiveUsers};
use crate::index::Index;

/// How long a missing account keeps its bindings, closed. Its file may only be moving, or be restored.
const ACCOUNT_GRACE: SignedDuration = SignedDuration::from_mins(10);

/// What all sessions of one site ask for together.
#[derive(Default)]
struct Site<'a> {
    requests: BTreeMap<Id, Request<'a>>,
    in_doubt: BTreeSet<&'a str>,
}

/// By account and site.
type Sites<'a> = BTreeMap<(&'a str, String), Site<'a>>;

pub fn all(index: &Index, now: Timestamp) -> (Decision, LiveUsers) {
    let (snapshot, mut decision) = (&index.snapshot, Decision::default());
    let (sites, live) = gather(index);
    let stored = snapshot.of_kind(Kind::TunnelBinding);
    let stored: BTreeMap<_, _> = stored
        .filter_map(|(id, it)| Some((id, it.binding()?)))
        .collect();

    let (mut desired, mut usage) = (BTreeMap::new(), HashMap::<String, Usage>::new());
    for (&id, &binding) in &stored {
        if let Some(since) = missing_since(index, &binding.account, now) {
            (decision.missing_since).insert(binding.account.to_string(), since);
            if Some(since + ACCOUNT_GRACE) <= index.broker.expired_by {
                continue;
            }
        }
        let left = without_departed(id, binding, &sites, index.broker.expired_by);
        if left.retained || !left.users.is_empty() {
            usage
                .entry(left.account.to_string())
                .or_default()
                .add(&left);
            desired.insert(id.clone(), left);
        }
    }
    for ((account, name), site) in &sites {
        let usage = usage.entry((*account).to_owned()).or_default();
        for (id, request) in &site.requests {
            let admission = Admission {
                index,
                id,
                request,
                now,
            };
            let (binding, refusal) = admission.run(desired.remove(id), usage);
            desired.extend(binding.map(|it| (id.clone(), it)));
            (decision.refusals).extend(refusal.map(|it| ((id.clone(), name.clone()), it)));
        }
    }

    let gone = stored.iter().filter(|(id, _)| !desired.contains_key(**id));
    decision.changes = gone.map(|(_, it)| Change::Delete((*it).clone())).collect();
    for (id, new) in desired {
        decision.changes.extend(match stored.get(&id) {
            None => Some(Change::Create(new)),
            Some(old) => (**old != new).then_some(Change::Update(new)),
        });
    }
    decision.unsettled = (decision.changes.iter().map(|it| it.reservation().id())).collect();
    (decision, live)
}

/// Replicas may be a moment apart. So a site wants what any of them wants, as the latest one wants it.
fn gather(index: &Index) -> (Sites<'_>, LiveUsers) {
    let (mut sites, mut live) = (Sites::new(), LiveUsers::new());
    let mut members: Vec<_> = index.broker.members.values().collect();
    members.sort_by_key(|it| it.changed);
    for session in members.into_iter().map(|it| &*it.session) {
        let (Some(wishes), Some(asker)) = (
            session.current_wishes(),
            Asker::of(&index.snapshot, session),
        ) else {
            continue;
        };
        let site = sites
            .entry((&session.account, asker.site.clone()))
            .or_default();
        site.in_doubt
            .extend(wishes.in_doubt.iter().map(String::as_str));
        for (key, wish) in &wishes.items {
            let id = asker.binding_of(wish);
            if wish.serve.is_some() && asker.may_connect() {
                let keys = live.entry(id.clone()).or_default();
                keys.insert((asker.site.clone(), session.key.clone()));
            } else if wish.serve.is_some()
                && site
                    .requests
                    .get(&id)
                    .is_some_and(|it| it.asker.may_connect())
            {
                // Its refusal would close what another key of the site may serve.
                continue;
            }
            let request = Request {
                asker: asker.clone(),
                wish,
                memory: wishes.memories.get(key).copied().unwrap_or_default(),
                in_doubt: &wishes.in_doubt,
            };
            site.requests.insert(id, request);
        }
    }
    (sites, live)
}

/// `None` if the account exists, valid or not.
fn missing_since(index: &Index, account: &str, now: Timestamp) -> Option<Timestamp> {
    let id = Kind::TunnelAccount.id(Key::new("", account));
    let earlier = index.broker.decision.missing_since.get(account);
    (!index.snapshot.objects.contains_key(&id)).then(|| earlier.copied().unwrap_or(now))
}

fn without_departed(
    id: &Id,
    stored: &Binding,
    sites: &Sites,
    expired_by: Option<Timestamp>,
) -> Binding {
    let mut binding = stored.clone();
    for user in &stored.users {
        let is_gone = match sites.get(&(&*stored.account, user.site.clone())) {
            Some(site) if site.requests.contains_key(id) => false,
            Some(site) if is_in_doubt(user, site) => {
                let own = binding.users.iter_mut().filter(|it| it.site == user.site);
                own.for_each(|it| it.mode = None);
                false
            }
            Some(_) => true,
            None => user.expires.is_some_and(|it| Some(it) <= expired_by),
        };
        if is_gone {
            binding.users.retain(|it| it.site != user.site);
            release(&mut binding, &user.site);
        }
    }
    binding
}

fn is_in_doubt(user: &User, site: &Site) -> bool {
    let mut objects = user.holder.iter().chain(&user.object);
    objects.any(|it| site.in_doubt.contains(it.as_str()))
}
