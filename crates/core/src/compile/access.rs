//! Merges `allowedSources` and IPPolicies into one set of longest-prefix rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use smartnat_api::ip_policy::{Action, Rules};
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;
use smartnat_api::publication::{Access, MAX_POLICIES};
use smartnat_api::status::Reason;

use super::{Problem, Snapshot};
use crate::plan::Sources;

/// `Verdict::allowed_by` has one bit for `allowedSources`, and one for each policy.
const MAX_MERGED: usize = u32::BITS as usize - 1;
const _: () = assert!(MAX_POLICIES <= MAX_MERGED);

type Merged = HashMap<Lists, Arc<BTreeMap<IpNet, bool>>>;

/// The source lists of one object. A source must pass every one of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lists {
    allowed: Option<Arc<BTreeSet<IpNet>>>,
    policies: Vec<Arc<Rules>>,
}

/// Keeps merged rules from one compilation to the next, since long lists are costly to merge.
#[derive(Debug, Default)]
pub struct RuleCache {
    /// Not used since the last [`Self::prune`].
    idle: Merged,
    used: Merged,
}

/// What the rules say about the addresses of one prefix.
#[derive(Clone, Copy, Default)]
struct Verdict {
    allowed_by: u32,
    is_denied: bool,
}

impl Lists {
    /// Looks up the IPPolicies that the object `user` names.
    pub fn resolve(snapshot: &Snapshot, user: &Key, access: &Access) -> Result<Self, Problem> {
        let names = access.policies.iter().map(|it| ("spec.ipPolicies", &**it));
        Self::named(snapshot, user, access.sources.clone(), names)
    }

    /// Each of the IPPolicies' `names` comes with the field that has it.
    pub fn named<'a>(
        snapshot: &Snapshot,
        user: &Key,
        allowed: Option<Arc<BTreeSet<IpNet>>>,
        names: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Problem> {
        let mut policies = Vec::new();
        for (field, name) in names {
            let rules = rules_of(snapshot, &user.sibling(name.into()), field)?;
            if !policies.iter().any(|it| Arc::ptr_eq(it, rules)) {
                policies.push(rules.clone());
            }
            if policies.len() > MAX_MERGED {
                let message = format!(
                    "{field}: more than {MAX_MERGED} IPPolicies apply, so nobody is admitted; \
                     merge some"
                );
                return Err(Problem::new(Reason::PolicyConflict, message));
            }
        }
        Ok(Self { allowed, policies })
    }
}

fn rules_of<'a>(snapshot: &'a Snapshot, key: &Key, field: &str) -> Result<&'a Arc<Rules>, Problem> {
    let Key { namespace, name } = key;
    let object = snapshot.objects.get(&Kind::IpPolicy.id(key.clone()));
    match object.map(|object| &object.spec) {
        Some(Ok(Spec::IpPolicy(spec))) => Ok(&spec.rules),
        Some(_) => Err(Problem::new(
            Reason::PolicyNotFound,
            format!(
                "{field}: IPPolicy \"{name}\" is invalid or has no rules, so nobody is \
                 admitted; see its status"
            ),
        )),
        None => Err(Problem::absence(
            Reason::PolicyNotFound,
            format!(
                "{field}: there is no IPPolicy \"{name}\" in namespace {namespace}, so nobody \
                 is admitted; create it or correct the name"
            ),
        )),
    }
}

impl RuleCache {
    /// `None` stands for lists that could not be resolved, and admits nobody.
    pub fn sources(&mut self, lists: Option<Lists>) -> Sources {
        let Some(lists) = lists else {
            return Sources::Only(Arc::default());
        };
        if lists.policies.is_empty() {
            return lists.allowed.map_or(Sources::Everyone, Sources::Only);
        }
        let rules = self.used.entry(lists).or_insert_with_key(|lists| {
            (self.idle.remove(lists)).unwrap_or_else(|| Arc::new(merge(lists)))
        });
        Sources::Rules(rules.clone())
    }

    /// Drops the rules that were not used since the last call.
    pub fn prune(&mut self) {
        self.idle = mem::take(&mut self.used);
    }

    /// Drops the rules that no plan holds.
    pub fn prune_unshared(&mut self) {
        for merged in [&mut self.idle, &mut self.used] {
            merged.retain(|_, rules| Arc::strong_count(rules) > 1);
        }
    }
}

/// Walks the prefixes in address order, with a stack of those that enclose the current one. A prefix
/// is left out if it has the same verdict as the one that encloses it.
fn merge(lists: &Lists) -> BTreeMap<IpNet, bool> {
    let everything = [Ipv4Net::default().into(), Ipv6Net::default().into()];
    let mut rules: Vec<(IpNet, u32, Action)> = everything.map(|net| (net, 0, Action::Allow)).into();
    let allowed = lists.allowed.iter().flat_map(|prefixes| prefixes.iter());
    rules.extend(allowed.map(|&net| (net, 1, Action::Allow)));
    for (index, policy) in lists.policies.iter().enumerate() {
        rules.extend((policy.list.iter()).map(|&(net, action)| (net, 2 << index, action)));
    }
    let allowing = rules.iter().filter(|(.., action)| *action == Action::Allow);
    let needed = allowing.fold(0, |bits, (_, bit, _)| bits | bit);
    let admits = |it: Verdict| !it.is_denied && it.allowed_by == needed;
    rules.sort_by_key(|(net, ..)| (net.addr(), net.prefix_len()));

    let mut merged = Vec::new();
    let mut enclosing: Vec<(IpNet, Verdict)> = Vec::new();
    for same in rules.chunk_by(|a, b| a.0 == b.0) {
        let net = same[0].0;
        while enclosing
            .pop_if(|(outer, _)| !outer.contains(&net))
            .is_some()
        {}
        let outer = enclosing.last().map(|(_, verdict)| *verdict);
        let mut verdict = outer.unwrap_or_default();
        for (_, bit, action) in same {
            match action {
                Action::Allow => verdict.allowed_by |= bit,
                Action::Deny => verdict.is_denied = true,
            }
        }
        if admits(verdict) != outer.is_some_and(admits) {
            merged.push((net, admits(verdict)));
        }
        enclosing.push((net, verdict));
    }
    merged.into_iter().collect()
}
