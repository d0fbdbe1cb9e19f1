//! Keeps the maps and the rules in step with the egress, its consumers and tailscaled.

mod consumers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;
use smartnat_api::status::Counters;
use smartnat_api::tailnet::egress::{Host, Spec};
use smartnat_api::tailnet::status::{Report, TargetStatus};
use smartnat_core::plan::Protocol;
use smartnat_core::report::Fault;
use smartnat_core::tailnet::egress::{self as targets, Served};
use smartnat_tailnet::resource::Egress;
use tracing::info;

use self::consumers::Consumers;
use super::local_api::Node;
use super::pod::{Outcome, Pod, Role};
use super::probes::Target;
use super::rules::Rules;
use super::watches::Own;
use crate::pod_view::{PodView, PortView};

pub struct Server {
    own: Own<Spec>,
    rules: Rules,
    consumers: Consumers,
    /// tailscaled's last state while it ran, so that names stay resolved while it does not answer.
    last_running: Node,
    /// Counts the changes of the node's tailnet addresses.
    identity: u32,
    /// For each target: the counters from the node's earlier tailnet addresses, and from its current ones.
    counters: BTreeMap<String, [Counters; 2]>,
}

impl Role for Server {
    fn error(&self) -> Option<String> {
        self.own.error()
    }

    async fn reconcile(&mut self, pod: &mut Pod<'_>, node: &Node) -> Result<Option<Outcome>> {
        let Some(egress) = self.own.get() else {
            return Ok(None);
        };
        let egress = egress.as_ref();
        if node.is_running() {
            self.record_running(pod, node).await;
        }
        let spec = egress.filter(|it| !it.is_deleted);
        let spec = spec.and_then(|it| it.spec.as_ref().ok());
        let none = BTreeSet::new();
        let namespaces = spec.map_or(&none, |it| &it.consumer_namespaces);
        (self.consumers).set_namespaces(pod.supervisor, &pod.client, namespaces, &pod.changed);
        let served = egress.filter(|_| spec.is_some());
        let served = served
            .map(|it| self.served(&pod.options.pod_ips, it))
            .unwrap_or_default();
        (self.counters).retain(|name, _| served.iter().any(|it| it.target.name == *name));

        let hosts: Vec<_> = served.iter().flat_map(|it| it.addresses.clone()).collect();
        (self.rules.add_missing(&hosts, &self.last_running.addresses)).await?;
        let consumers = self.consumers.addresses();
        let plan = targets::plan(&served, &pod.options.pod_ips, &consumers, self.identity);
        let (programmed, error) = pod.program(plan);
        let error = error.or_else(|| self.consumers.error());
        if error.is_none() && !(programmed.is_some() && self.consumers.are_listed()) {
            return Ok(None);
        }
        if programmed.is_some() {
            self.rules.prune().await?;
        }
        let probed = served
            .iter()
            .filter(|it| it.target.protocol == Protocol::Tcp);
        pod.probe(probed.filter_map(|it| routed(it, node).map(Target::plain)));

        let faults = programmed.map(|it| it.faults).unwrap_or_default();
        let describe = |it: &Served| {
            let fault = faults.get(&targets::object_ref(&it.target.name, self.identity));
            self.describe(pod, it, node, fault)
        };
        let report = Report {
            node: pod.report(node, error),
            observed_generation: egress.map_or(0, |it| it.generation),
            consumers: consumers.len(),
            targets: served.iter().map(describe).collect(),
        };
        let ports = served
            .iter()
            .zip(&report.targets)
            .map(|(it, status)| PortView {
                name: status.name.clone(),
                port: format!("{}/{}", it.listen_port, it.target.protocol),
                destination: format!("{} port {}", it.target.host, it.target.port),
                problem: match status.present {
                    true => status.message.clone(),
                    false => "the node has no route to it; the egress's status says why".into(),
                },
                counters: status.counters.clone(),
            });
        Ok(Some(Outcome {
            view: PodView::new(self.own.to_string(), &report.node, ports.collect()),
            object: egress.map(|it| (it.subject(), it.status.pod.is_some())),
            report: json!(report),
        }))
    }

    async fn read_counters(&mut self, pod: &Pod<'_>) {
        let counters = pod.counters().await;
        for (object, counters) in &counters {
            if *object == targets::object_ref(&object.name, self.identity) {
                self.counters.entry(object.name.to_string()).or_default()[1] = counters.into();
            }
        }
    }
}

impl Server {
    pub fn new(pod: &Pod, name: &str, rules: Rules) -> Self {
        Self {
            own: Own::watch(pod, pod.client.default_namespace(), name),
            rules,
            consumers: Consumers::default(),
            last_running: Node::default(),
            identity: 0,
            counters: BTreeMap::new(),
        }
    }

    async fn record_running(&mut self, pod: &Pod<'_>, node: &Node) {
        if node.addresses != self.last_running.addresses {
            info!(addresses = ?node.addresses, "joined the tailnet");
            self.read_counters(pod).await;
            for [earlier, current] in self.counters.values_mut() {
                earlier.add(&std::mem::take(current));
                earlier.flows_active = 0;
            }
            self.identity += 1;
        }
        self.last_running.clone_from(node);
    }

    fn served(&self, pod_ips: &[IpAddr], egress: &Egress) -> Vec<Served> {
        // A target must not be one of this pod's own addresses.
        let own = [pod_ips, &self.last_running.addresses].concat();
        let targets = egress.spec.iter().flat_map(|spec| &spec.targets);
        let served = targets.filter_map(|target| {
            let listed = (egress.status.targets.iter()).find(|it| it.name == target.name)?;
            let mut addresses = match &target.host {
                Host::Address(address) => vec![*address],
                Host::Name(name) => self.last_running.resolve(name),
            };
            addresses.retain(|address| !own.contains(address));
            // The pod's first family first, as in the Service.
            let first = pod_ips.first().map(IpAddr::is_ipv4);
            addresses.sort_by_key(|address| Some(address.is_ipv4()) != first);
            Some(Served {
                target: target.clone(),
                listen_port: listed.listen_port,
                addresses,
            })
        });
        served.collect()
    }

    fn describe(
        &self,
        pod: &Pod,
        served: &Served,
        node: &Node,
        fault: Option<&Fault>,
    ) -> TargetStatus {
        let outcome = routed(served, node).map(|socket| match fault {
            Some(Fault::CapacityExceeded(why) | Fault::Unservable(why)) => Some(Err(why.clone())),
            Some(Fault::NoRoute(_)) => Some(Err("tailscaled has not installed its route".into())),
            None if served.target.protocol == Protocol::Udp => Some(Ok(())),
            None => pod.probes.outcome(&Target::plain(socket)),
        });
        let mut counters = Counters::default();
        let parts = self.counters.get(&served.target.name).into_iter().flatten();
        parts.for_each(|part| counters.add(part));
        let route = served.addresses.first().copied().map(IpNet::from);
        TargetStatus {
            name: served.target.name.clone(),
            listen_port: served.listen_port,
            route: route.map(|it| it.to_string()).unwrap_or_default(),
            present: outcome.is_some(),
            reachable: outcome == Some(Some(Ok(()))),
            reason: String::new(),
            message: outcome.flatten().and_then(Result::err).unwrap_or_default(),
            counters,
        }
    }
}

/// Where the target is, if a peer leads there.
fn routed(served: &Served, node: &Node) -> Option<SocketAddr> {
    let address = served.addresses.first().filter(|it| node.has_route(**it))?;
    Some(SocketAddr::new(*address, served.target.port))
}
