//! Merges `allowedSources` and IPPolicies into one set of longest-prefix rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::request::Request;
use super::{Facts, Problem, Snapshot};
use crate::plan::Sources;
use smartnat_api::ip_policy::{Action, Rules};
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;
use smartnat_api::publication::{Access, MAX_POLICIES};
use smartnat_api::status::Reason;

/// Each list has one bit.
const _: () = assert!(MAX_POLICIES < u32::BITS as usize);

pub type Merged = HashMap<Lists, Arc<BTreeMap<IpNet, bool>>>;

/// Everything that a source must pass.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lists {
    allowed: Option<Arc<BTreeSet<IpNet>>>,
    policies: Vec<Arc<Rules>>,
}

/// Reuses what the last compilation merged, and leaves only what this one used for the next.
pub struct Merger<'a> {
    snapshot: &'a Snapshot,
    earlier: Merged,
    used: Merged,
}

/// What the rules say about the addresses of one prefix.
#[derive(Clone, Copy, Default)]
struct Standing {
    allowed_by: u32,
    is_denied: bool,
}

impl<'a> Merger<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            earlier: snapshot.merged.take(),
            used: Merged::new(),
        }
    }

    /// For a look at some objects only, which leaves everything for the next.
    pub fn continuing(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            earlier: Merged::new(),
            used: snapshot.merged.take(),
        }
    }

    pub fn lists(&self, user: &Key, access: &Access) -> Result<Lists, Problem> {
        let policies = access.policies.iter().map(|name| {
            let id = Kind::IpPolicy.id(user.sibling(name.clone()));
            match self.snapshot.objects.get(&id).map(|object| &object.spec) {
                Some(Ok(Spec::Policy(spec))) => Ok(spec.rules.clone()),
                Some(_) => Err(Problem::new(
                    Reason::PolicyNotFound,
                    format!(
                        "spec.ipPolicies: IPPolicy \"{name}\" is invalid or has no rules, so \
                         nobody is admitted; see its status"
                    ),
                )),
                None => Err(Problem::absence(
                    Reason::PolicyNotFound,
                    format!(
                        "spec.ipPolicies: there is no IPPolicy \"{name}\" in namespace {}, so \
                         nobody is admitted; create it or correct the name",
                        user.namespace
                    ),
                )),
            }
        });
        Ok(Lists {
            allowed: access.sources.clone(),
            policies: policies.collect::<Result<_, _>>()?,
        })
    }

    /// Without lists, nobody is admitted.
    pub fn sources(&mut self, lists: Option<Lists>) -> Sources {
        let Some(lists) = lists else {
            return Sources::Only(Arc::default());
        };
        if lists.policies.is_empty() {
            return lists.allowed.map_or(Sources::Everyone, Sources::Only);
        }
        let rules = self.used.entry(lists).or_insert_with_key(|lists| {
            (self.earlier.remove(lists)).unwrap_or_else(|| Arc::new(merge(lists)))
        });
        Sources::Rules(rules.clone())
    }

    pub fn finish(self) {
        self.snapshot.merged.replace(self.used);
    }
}

pub fn list_users(requests: &mut [Request]) {
    let mut users = HashMap::<_, Vec<_>>::new();
    for request in requests.iter() {
        let publication = request.object.spec.iter().filter_map(Spec::publication);
        for name in publication.flat_map(|it| &it.access.policies) {
            let policy = request.id.key.sibling(name.clone());
            users.entry(policy).or_default().push(request.id.clone());
        }
    }
    for request in requests
        .iter_mut()
        .filter(|it| it.id.kind == Kind::IpPolicy)
    {
        let mut users = users.remove(&request.id.key).unwrap_or_default();
        users.sort_unstable();
        request.outcome.facts = Facts::Users(users);
    }
}

/// One sweep in address order, in which a prefix comes after all that hold it. A prefix whose
/// verdict is that of its surroundings is left out.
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
    let admits = |it: Standing| !it.is_denied && it.allowed_by == needed;
    rules.sort_by_key(|(net, ..)| (net.addr(), net.prefix_len()));

    let mut merged = Vec::new();
    let mut around: Vec<(IpNet, Standing)> = Vec::new();
    for same in rules.chunk_by(|a, b| a.0 == b.0) {
        let net = same[0].0;
        while around.pop_if(|(outer, _)| !outer.contains(&net)).is_some() {}
        let outer = around.last().map(|(_, standing)| *standing);
        let mut standing = outer.unwrap_or_default();
        for (_, bit, action) in same {
            match action {
                Action::Allow => standing.allowed_by |= bit,
                Action::Deny => standing.is_denied = true,
            }
        }
        if admits(standing) != outer.is_some_and(admits) {
            merged.push((net, admits(standing)));
        }
        around.push((net, standing));
    }
    merged.into_iter().collect()
}
