//! Settles `externalTrafficPolicy: Local` for this node: which pods serve, and whether with source NAT.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_core::plan::{Backends, Frontend, ObjectPlan, ObjectRef, Plan};
use smartnat_core::report::HiddenClients;

use super::Returns;
use crate::host::{Host, SnatSources, Traffic};

const NO_KEY: &str = "a pod is on another node, and the return path is off; set the chart's \
                      returnPath.enabled=true, or run the pods on the NAT nodes";
const NODE_UNKNOWN: &str = "a pod's node is not known; give its endpoint a nodeName, and that Node \
                            an InternalIP of the same family";

/// The pods of one list that can see their clients, and why another cannot.
#[derive(Clone)]
struct Sorted {
    /// `None` if there are none.
    seeing: Option<Arc<Backends>>,
    why: Option<String>,
}

/// What the node has said of each pod's traffic without source NAT. Asking may take netlink queries.
pub type Refusals = HashMap<(SocketAddr, Traffic), Option<String>>;

impl Returns {
    /// For when routes, rules or IPsec policies may have changed.
    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }

    /// The plan as the maps are to have it, and the objects that get less than they prefer. It is
    /// the same `Arc` if nothing has changed. Call it after [`resolve`](Self::resolve).
    pub fn settle(
        &mut self,
        plan: &Arc<Plan>,
        host: &Host,
        snat: &SnatSources,
    ) -> (Arc<Plan>, BTreeMap<ObjectRef, HiddenClients>) {
        let (mut settled, mut hidden) = (plan.clone(), BTreeMap::new());
        let known = std::mem::take(&mut self.refusals);
        for (name, object) in plan.objects.iter().filter(|(_, it)| it.prefers_client_ip) {
            let (mut new, mut lists) = (ObjectPlan::clone(object), HashMap::new());
            for (listener, frontend) in new.frontends.iter_mut() {
                let Frontend::Serve {
                    backends,
                    preserve_client_ip: preserves @ false,
                    ..
                } = frontend
                else {
                    continue;
                };
                let traffic = host.routes.traffic(listener, true);
                let why_not = |pod: SocketAddr| {
                    self.why_no_way_back(object, pod.ip()).or_else(|| {
                        let judge = || refusal(host, pod, traffic, snat);
                        let earlier = || known.get(&(pod, traffic)).cloned().unwrap_or_else(judge);
                        (self.refusals.entry((pod, traffic)).or_insert_with(earlier)).clone()
                    })
                };
                // The original plan keeps each list alive, so no pointer is used twice.
                let sorted = lists.entry((Arc::as_ptr(backends), traffic));
                let Sorted { seeing, why } =
                    sorted.or_insert_with(|| sort(backends, why_not)).clone();
                let uses_source_nat = seeing.is_none();
                let is_worst = |it: &HiddenClients| uses_source_nat && !it.uses_source_nat;
                if let Some(why) = why.filter(|_| hidden.get(name).is_none_or(is_worst)) {
                    hidden.insert(
                        name.clone(),
                        HiddenClients {
                            uses_source_nat,
                            why,
                        },
                    );
                }
                if let Some(seeing) = seeing {
                    (*backends, *preserves) = (seeing, true);
                }
            }
            if new != **object {
                (Arc::make_mut(&mut settled).objects).insert(name.clone(), Arc::new(new));
            }
        }
        (settled, hidden)
    }

    fn why_no_way_back(&self, object: &ObjectPlan, pod: IpAddr) -> Option<String> {
        let is_elsewhere = object.pod_nodes.contains_key(&pod);
        let has_path = is_elsewhere && self.map.desired.get(&pod).is_some_and(|it| it.ifindex != 0);
        match self.closed.get(&pod) {
            _ if has_path || object.local_pods.contains(&pod) => None,
            Some(why) => Some(why.clone()),
            None if is_elsewhere && self.hellos.is_none() => Some(NO_KEY.into()),
            None => Some(NODE_UNKNOWN.into()),
        }
    }
}

fn refusal(host: &Host, pod: SocketAddr, traffic: Traffic, snat: &SnatSources) -> Option<String> {
    let ip = pod.ip();
    let Some(route) = host.routes.get(ip) else {
        return Some(format!("no route leads to the pod {ip}; add one"));
    };
    match host.judge(pod, traffic, &route, snat) {
        Ok(refusal) => refusal.map(|it| it.to_string()),
        Err(error) => Some(format!("cannot look up the route to {ip}: {error}")),
    }
}

/// The pods that cannot see their clients keep the flows that they have.
fn sort(backends: &Arc<Backends>, mut why_not: impl FnMut(SocketAddr) -> Option<String>) -> Sorted {
    let (mut blind, mut why) = (BTreeSet::new(), None);
    for &pod in &backends.active {
        if let Some(cause) = why_not(pod) {
            blind.insert(pod);
            why.get_or_insert(cause);
        }
    }
    let seeing = match blind.len() {
        all if all == backends.active.len() => None,
        0 => Some(backends.clone()),
        _ => Some(Arc::new(Backends::new(
            &backends.active - &blind,
            &backends.draining | &blind,
        ))),
    };
    Sorted { seeing, why }
}
