//! This node's report on the LoadBalancer Services and the Ingresses that it cannot serve.

use std::collections::BTreeMap;

use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::status::Reason;

use super::{client_ip, edge};
use crate::index::Index;
use crate::report::{Fault, NodeState};
use crate::service_faults::ServiceFaults;

impl Index {
    /// This node's own report. `None` until its dataplane has tried a plan.
    pub fn service_faults(&self) -> Option<ServiceFaults> {
        let local = self.local.as_ref()?;
        let programmed = local.programmed.as_ref();
        let mut all = BTreeMap::new();
        let faults = programmed.into_iter().flat_map(|it| &it.faults);
        let is_service = |kind: &str| kind == Kind::Service.name();
        let faults = faults.filter(|(name, _)| is_service(&name.kind));
        all.extend(faults.map(|(name, fault)| (name, explain(fault))));
        if let Some(error) = &local.error {
            let missing = self.compiled.plan.objects.iter().filter(|(name, wanted)| {
                is_service(&name.kind)
                    && programmed.is_none_or(|it| it.plan.objects.get(name) != Some(wanted))
            });
            all.extend(missing.map(|(name, _)| (name, (Reason::NotProgrammed, error.as_str()))));
        } else {
            programmed?;
        }
        let mut report = ServiceFaults::default();
        for (name, (reason, message)) in all {
            report.add(&Key::new(&name.namespace, &name.name), reason, message);
        }
        for (name, hidden) in programmed.into_iter().flat_map(|it| &it.hidden_clients) {
            let key = Key::new(&name.namespace, &name.name);
            report.add_hidden_clients(&key, client_ip::reason(hidden), &hidden.why);
        }
        if !self.compiled.plan.edge.site.ports.is_empty() {
            self.edge.is_known.then_some(())?;
            self.add_ingress_faults(local, &mut report);
        }
        Some(report)
    }

    fn add_ingress_faults(&self, local: &NodeState, report: &mut ServiceFaults) {
        let mut faults = local.programmed.iter().flat_map(|it| &it.faults);
        let of_pool = faults.find(|(name, _)| name.kind == Kind::AddressPool.name());
        let common = match (&self.edge.state, of_pool) {
            (_, Some((_, fault))) => Some(explain(fault)),
            (None, _) => Some((Reason::EdgeNotRunning, edge::NOT_RUNNING)),
            _ => None,
        };
        let faults = self.edge.state.iter().flat_map(|it| &it.faults);
        let faults = faults.filter(|(name, _)| name.kind == Kind::Ingress.name());
        let faults = faults.map(|(name, fault)| {
            let key = Key::new(&name.namespace, &name.name);
            (key, edge::reason_of(&fault.reason), fault.message.as_str())
        });
        report.set_ingresses(common, faults);
        let Some(edge) = &self.edge.state else { return };
        let waiting = (edge.hosts.iter()).filter_map(|(name, it)| Some((name, it.acme.as_ref()?)));
        report.set_certificates(waiting.flat_map(|(name, why)| {
            let routes = (edge.table.hosts.get(name).into_iter()).flat_map(|it| &it.routes);
            let objects = routes.map(|it| &it.object);
            let ingresses = objects.filter(|it| it.kind == Kind::Ingress.name());
            ingresses.map(|it| (it, &**name, why.as_str()))
        }));
    }
}

fn explain(fault: &Fault) -> (Reason, &str) {
    match fault {
        Fault::CapacityExceeded(why) => (Reason::CapacityExceeded, why),
        Fault::NoRoute(why) => (Reason::NoReadyEndpoints, why),
        Fault::Unservable(why) => (Reason::Unservable, why),
    }
}
