//! What the Events of an Ingress are made from.

use std::collections::BTreeSet;

use smartnat_api::kind::Id;
use smartnat_api::status::{Condition, Reason};

use super::details::list_briefly;
use super::edge::Verdict;
use crate::compile::{Hosting, Outcome};
use crate::index::Index;
use crate::service_faults::certificate_message;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IngressState {
    /// Its hosts, while an edge serves at least one of its routes.
    pub served: Option<String>,
    pub generation: i64,
    /// Each is a reason and a message.
    pub warnings: BTreeSet<(String, String)>,
}

impl Index {
    pub fn ingress_state(&self, id: &Id, ready: &Condition) -> Option<IngressState> {
        let outcome = self.compiled.outcomes.get(id)?;
        let mut state = IngressState {
            generation: ready.observed_generation,
            ..IngressState::default()
        };
        let mut warn = |reason: &str, message: &str| {
            state.warnings.insert((reason.into(), message.into()));
        };
        if !Reason::is_ready(&ready.reason) {
            let own = outcome
                .problem
                .as_ref()
                .filter(|it| it.reason.to_string() == ready.reason);
            let own = own.map(|it| &it.message);
            warn(&ready.reason, own.unwrap_or(&ready.message));
        }
        outcome.warning.iter().for_each(|it| warn("NoEffect", it));
        if let Some(hosting) = outcome.hosting() {
            let backends = hosting
                .refused_backends
                .iter()
                .chain(&hosting.missing_backends);
            backends.for_each(|it| warn("BackendSkipped", &it.message));
            (hosting.skipped_rules.iter()).for_each(|it| warn("RuleSkipped", &it.message));
            (self.awaited_certificate(id, hosting).iter())
                .for_each(|it| warn("CertificatePending", it));
            let is_served = hosting.has_open_route && self.is_on_an_edge(id, outcome, hosting);
            state.served = is_served.then(|| list_briefly(hosting.hosts.iter(), 4));
        }
        Some(state)
    }

    /// As this node's edge reports it, or else another node's.
    fn awaited_certificate(&self, id: &Id, hosting: &Hosting) -> Option<String> {
        let own = hosting.hosts.iter().find_map(|host| {
            let why = self.edge.state.as_ref()?.hosts.get(host)?.acme.as_ref()?;
            Some(certificate_message(host, why))
        });
        let mut reported = self
            .faults
            .values()
            .filter_map(|it| it.certificate_of(&id.key));
        own.or_else(|| reported.next().map(str::to_owned))
    }

    fn is_on_an_edge(&self, id: &Id, outcome: &Outcome, hosting: &Hosting) -> bool {
        if self.snapshot.settings.is_connector {
            return self.is_tunnelled(id);
        }
        let (own, addresses) = (self.local.as_ref(), outcome.addresses());
        let own = own.map(|local| self.edge_verdict(id, hosting, local));
        matches!(own, Some(Verdict::Settled(Reason::Programmed, _)))
            || self.faults.iter().any(|(node, report)| {
                report
                    .ingresses()
                    .is_some_and(|it| it.of(&id.key).is_none())
                    && addresses.iter().any(|it| self.holds(node, *it))
            })
    }
}
