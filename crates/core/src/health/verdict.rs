//! What the results of one check mean for one object.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_api::status::{FailedBackend, HealthStatus};

use super::{Failure, MAX_PROBED};
use crate::plan::{Backends, Frontend, ObjectPlan, Protocol};

const MAX_LISTED: usize = 16;
const MAX_NAMED: usize = 3;

/// The different lists of backends behind an object's frontends. Only those of TCP are probed.
#[derive(Default)]
pub struct Lists {
    pub tcp: Vec<Arc<Backends>>,
    udp: Vec<Arc<Backends>>,
}

/// A list, by its protocol and its place in memory.
type ListId = (Protocol, usize);

#[derive(Default)]
pub struct Verdict {
    pub status: HealthStatus,
    /// All backends of some port have failed, so all of them take flows.
    pub fails_open: bool,
    /// What takes the place of each list that has both failed and healthy backends.
    replacements: HashMap<ListId, Arc<Backends>>,
}

impl Lists {
    pub fn of(plan: &ObjectPlan) -> Self {
        let (mut lists, mut seen) = (Self::default(), HashSet::new());
        for (listener, frontend) in plan.frontends.iter() {
            if let Frontend::Serve { backends, .. } = frontend
                && !backends.active.is_empty()
                && seen.insert(id(listener.protocol, backends))
            {
                match listener.protocol {
                    Protocol::Tcp => lists.tcp.push(backends.clone()),
                    Protocol::Udp => lists.udp.push(backends.clone()),
                }
            }
        }
        lists
    }

    pub fn identity(&self) -> Vec<ListId> {
        self.all().map(|(protocol, it)| id(protocol, it)).collect()
    }

    pub fn probes_any(&self, backends: &BTreeSet<SocketAddr>) -> bool {
        self.tcp.iter().any(|it| !it.active.is_disjoint(backends))
    }

    fn all(&self) -> impl Iterator<Item = (Protocol, &Arc<Backends>)> {
        let tcp = self.tcp.iter().map(|it| (Protocol::Tcp, it));
        tcp.chain(self.udp.iter().map(|it| (Protocol::Udp, it)))
    }
}

impl Verdict {
    pub fn new(lists: &Lists, failures: Option<&BTreeMap<SocketAddr, Failure>>) -> Self {
        let probed: BTreeSet<_> = lists.tcp.iter().flat_map(|it| &it.active).collect();
        let failed = probed.iter().filter_map(|it| failures?.get_key_value(it));
        let failed: BTreeMap<_, _> = failed.collect();
        let hosts: HashSet<_> = failed.keys().map(|it| it.ip()).collect();
        // A UDP backend follows the TCP port of the same number, or else any TCP port of its address.
        let is_out = |backend: &SocketAddr| match probed.contains(backend) {
            true => failed.contains_key(backend),
            false => hosts.contains(&backend.ip()),
        };

        let mut verdict = Self::default();
        for (protocol, list) in lists.all().filter(|_| !failed.is_empty()) {
            let (out, active): (BTreeSet<_>, _) = list.active.iter().copied().partition(is_out);
            if active.is_empty() {
                verdict.fails_open = true;
            } else if !out.is_empty() {
                // A UDP flow lasts while its client sends, so it would never leave a draining backend.
                let draining = match protocol {
                    Protocol::Tcp => &out | &list.draining,
                    Protocol::Udp => list.draining.clone(),
                };
                let new = Backends::new(active, draining);
                verdict.replacements.insert(id(protocol, list), new.into());
            }
        }
        let listed = failed
            .iter()
            .take(MAX_LISTED)
            .map(|(backend, why)| FailedBackend {
                backend: backend.to_string(),
                reason: why.to_string(),
            });
        verdict.status = HealthStatus {
            probed: probed.len(),
            failed: failed.len(),
            failures: listed.collect(),
            message: String::new(),
        };
        verdict.status.message = verdict.message();
        verdict
    }

    pub fn over_limit() -> Self {
        let mut verdict = Self::default();
        verdict.status.message = format!(
            "no backend is probed, since a node probes at most {MAX_PROBED} for one namespace; \
             remove healthCheck from other Mappings"
        );
        verdict
    }

    /// `plan` must have the lists that were judged. `None` if it stays as it is.
    pub fn apply(&self, plan: &ObjectPlan) -> Option<ObjectPlan> {
        let mut plan = (!self.replacements.is_empty()).then(|| plan.clone())?;
        for (listener, frontend) in plan.frontends.iter_mut() {
            if let Frontend::Serve { backends, .. } = frontend
                && let Some(new) = self.replacements.get(&id(listener.protocol, backends))
            {
                *backends = new.clone();
            }
        }
        Some(plan)
    }

    fn message(&self) -> String {
        let HealthStatus {
            probed,
            failed,
            failures,
            ..
        } = &self.status;
        if *failed == 0 {
            return format!("0 of {probed} backends failed the health check");
        }
        let named = failures.iter().take(MAX_NAMED);
        let named: Vec<_> = named
            .map(|it| format!("{} ({})", it.backend, it.reason))
            .collect();
        let more = match failed - named.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let effect = match self.fails_open {
            true => {
                "A port has no healthy backend, so all of its backends are tried; start one, \
                     or correct spec.healthCheck"
            }
            false => "New flows go to the others",
        };
        let named = named.join(", ");
        format!("{failed} of {probed} backends failed the health check: {named}{more}. {effect}")
    }
}

fn id(protocol: Protocol, list: &Arc<Backends>) -> ListId {
    (protocol, Arc::as_ptr(list).addr())
}
