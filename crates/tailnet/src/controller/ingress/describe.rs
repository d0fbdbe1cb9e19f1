//! An ingress's status, from the last reconciliation's findings and its pod's newest report.

use smartnat_api::tailnet::ingress::Spec;
use smartnat_api::tailnet::status::{ExposeStatus, IngressReport, IngressStatus};

use crate::controller::pod::Pod;
use crate::controller::reason::{ConditionType, Reason};
use crate::controller::server::unchecked;
use crate::controller::standing::{Describe, Standing, pending};
use crate::controller::verdict::{Verdict, conditions};
use crate::resource::Ingress;

/// Those that a pod gives for a backend.
const BACKEND_REASONS: [Reason; 5] = [
    Reason::BackendNotAllowed,
    Reason::ServiceNotFound,
    Reason::NoEndpoints,
    Reason::NotProgrammed,
    Reason::Unreachable,
];

pub struct Findings {
    pub standing: Standing,
    /// Without what the pod reports.
    pub status: IngressStatus,
    /// For each of its exposes: why it lacks a name, and why its backend cannot be verified.
    pub faults: Vec<[Option<Verdict>; 2]>,
    /// Why the node has no name.
    pub name_fault: Option<Verdict>,
    /// Why there is no certificate.
    pub tls_fault: Option<Verdict>,
    pub config_hash: String,
    pub tag_known: Verdict,
    pub granted: Verdict,
    /// Headscale's policy does not let everyone reach everything.
    pub has_rules: bool,
}

impl Describe for Findings {
    type Spec = Spec;

    fn untouched(ingress: &Ingress, obstacle: Option<Verdict>) -> Self {
        let mut standing = Standing::new(ingress, obstacle);
        standing.deployment = Some(super::record::name(ingress));
        Self {
            standing,
            status: ingress.status.clone(),
            faults: Vec::new(),
            name_fault: None,
            tls_fault: None,
            config_hash: String::new(),
            tag_known: unchecked(),
            granted: unchecked(),
            has_rules: false,
        }
    }

    fn standing(&self) -> &Standing {
        &self.standing
    }

    fn describe(&self, ingress: &Ingress, pods: &[&Pod]) -> IngressStatus {
        let (is_alive, registered) = self.standing.registration(ingress.report(), pods);
        let alive = ingress.status.pod.as_ref().filter(|_| is_alive);
        let report = alive.filter(|it| it.config_hash == self.config_hash && registered.is_true());
        let mut status = IngressStatus {
            observed_generation: ingress.generation,
            node_id: (alive.map(|it| it.node.node_id.clone())).filter(|it| !it.is_empty()),
            tailnet_ips: (alive.map(|it| it.node.tailnet_ips.clone())).unwrap_or_default(),
            tls_not_after: alive.and_then(|it| it.tls_not_after.clone()),
            pod: None,
            ..self.status.clone()
        };
        let tls = self.tls(report);
        let (mut unnamed, mut backends) = (None, Vec::new());
        for (entry, [name, authority]) in status.exposes.iter_mut().zip(&self.faults) {
            let reached = fill(entry, alive, report);
            let backend = authority.clone().or(reached);
            let own_tls = Some(tls.clone()).filter(|_| entry.tls_ready == Some(false));
            let faults = [name.clone(), backend.clone(), own_tls];
            if let Some(fault) = faults.into_iter().flatten().find(Verdict::is_false) {
                (entry.reason, entry.message) = (fault.reason.to_string(), fault.message);
            }
            let about = |it: Verdict| it.about(&format!("expose {}", entry.name));
            unnamed = unnamed.or(name.clone().map(about));
            backends.extend(backend.map(about));
        }
        backends.sort_by_key(|it| !it.is_false());
        let reachable = backends.into_iter().next().unwrap_or_else(|| match report {
            Some(_) => Verdict::yes(Reason::Reachable, "no probe has failed"),
            None => pending(),
        });
        let has_http = status.exposes.iter().any(|it| it.tls_ready.is_some());
        let tls = has_http.then_some(tls);
        let is_denied = |it: &Verdict| it.is_false() && it.reason != Reason::NotGenerated;
        let failure = alive.map(|it| &it.node.error).filter(|it| !it.is_empty());
        let steps = [
            self.standing.obstacle.clone(),
            unnamed.or(self.name_fault.clone()),
            Some(self.granted.clone()).filter(is_denied),
            Some(self.tag_known.clone()).filter(|it| it.is_false() && self.has_rules),
            Some(registered.clone()),
            failure.map(|why| Verdict::no(Reason::NotProgrammed, why)),
            tls.clone(),
            Some(reachable.clone()),
        ];
        let mut verdicts = vec![
            (
                ConditionType::Ready,
                Verdict::ready(steps, "every expose is served"),
            ),
            (ConditionType::TagKnown, self.tag_known.clone()),
            (ConditionType::Granted, self.granted.clone()),
            (ConditionType::Registered, registered),
            (ConditionType::BackendsReachable, reachable),
        ];
        verdicts.extend(tls.map(|it| (ConditionType::TLSReady, it)));
        status.conditions = conditions(verdicts, ingress.generation, &ingress.status.conditions);
        status
    }
}

impl Findings {
    fn tls(&self, report: Option<&IngressReport>) -> Verdict {
        match (&self.tls_fault, report) {
            (Some(fault), _) => fault.clone(),
            (None, None) => pending(),
            (None, Some(it)) if it.tls_error.is_empty() => {
                Verdict::yes(Reason::Serving, "the edge has a certificate for every name")
            }
            (None, Some(it)) => Verdict::no(Reason::InvalidCertificate, &it.tls_error),
        }
    }
}

/// `current` is `alive` if that serves the latest configuration. Returns why the backend is not known
/// to be reachable.
fn fill(
    entry: &mut ExposeStatus,
    alive: Option<&IngressReport>,
    current: Option<&IngressReport>,
) -> Option<Verdict> {
    let own = |report: &IngressReport| {
        report
            .exposes
            .iter()
            .find(|it| it.name == entry.name)
            .cloned()
    };
    let (alive, current) = (alive.and_then(own), current.map(own));
    entry.counters = alive.map(|it| it.counters).unwrap_or_default();
    let Some(current) = current else {
        return Some(pending());
    };
    // An expose without its name is not served, and says so itself.
    let reported = current?;
    (entry.reachable, entry.tls_ready) = (reported.reachable, reported.tls_ready);
    let reason = (BACKEND_REASONS.into_iter()).find(|it| it.to_string() == reported.reason);
    match reason {
        _ if reported.reachable => None,
        Some(reason) => Some(Verdict::no(reason, reported.message)),
        None => Some(Verdict::unknown(
            Reason::Pending,
            "the pod has not tried it yet",
        )),
    }
}
