//! An egress's status, from the last reconciliation's findings and its pod's newest report.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use smartnat_api::tailnet::egress::{Host, Spec, Target};
use smartnat_api::tailnet::status::{EgressStatus, Report, TargetStatus};

use crate::controller::pod::{Pod, egress_deployment};
use crate::controller::reason::{ConditionType, Reason};
use crate::controller::server::unchecked;
use crate::controller::standing::{self, Describe, Standing};
use crate::controller::verdict::{Verdict, conditions};
use crate::headscale::Node;
use crate::policy;
use crate::resource::Egress;

/// The result of reconciling an egress. Its status is this, joined with its pod's latest report.
pub struct Findings {
    pub standing: Standing,
    /// Without what the pod reports.
    pub status: EgressStatus,
    /// Why a target has no Service, by the target's name.
    pub without_service: BTreeMap<String, Verdict>,
    pub tag_known: Verdict,
}

impl Describe for Findings {
    type Spec = Spec;

    fn untouched(egress: &Egress, obstacle: Option<Verdict>) -> Self {
        let mut standing = Standing::new(egress, obstacle);
        standing.deployment =
            (egress.status.tag.as_ref()).map(|_| egress_deployment(&egress.key.name));
        Self {
            standing,
            status: egress.status.clone(),
            without_service: BTreeMap::new(),
            tag_known: unchecked(),
        }
    }

    fn standing(&self) -> &Standing {
        &self.standing
    }

    fn describe(&self, egress: &Egress, pods: &[&Pod]) -> EgressStatus {
        let mut status = self.status.clone();
        let (is_alive, registered) = self.standing.registration(egress.report(), pods);
        let report = egress.status.pod.as_ref().filter(|_| is_alive);
        status.observed_generation = egress.generation;
        status.pod = None;
        status.node_id = report
            .map(|it| it.node.node_id.clone())
            .filter(|it| !it.is_empty());
        status.tailnet_ips = report
            .map(|it| it.node.tailnet_ips.clone())
            .unwrap_or_default();

        let (mut unrouted, mut unreachable) = (None, None);
        for entry in &mut status.targets {
            let mut targets = egress.spec.iter().flat_map(|it| &it.targets);
            let target = targets.find(|it| it.name == entry.name);
            let [route, reach] = describe_target(entry, target, report, self);
            unrouted = unrouted.or(route);
            unreachable = unreachable.or(reach);
        }
        let is_current = report.is_some_and(|it| it.observed_generation == egress.generation);
        let [routes, targets] =
            match is_current && registered.is_true() && !status.targets.is_empty() {
                true => [
                    unrouted.unwrap_or(Verdict::yes(
                        Reason::Granted,
                        "the node has a route to every target",
                    )),
                    unreachable.unwrap_or(Verdict::yes(Reason::Reachable, "no probe has failed")),
                ],
                false => [standing::pending(), standing::pending()],
            };
        let failure = report.map(|it| &it.node.error).filter(|it| !it.is_empty());
        let steps = [
            self.standing.obstacle.clone(),
            self.without_service.values().next().cloned(),
            Some(registered.clone()),
            failure.map(|why| Verdict::no(Reason::NotProgrammed, why)),
            Some(routes.clone()),
            Some(targets.clone()),
        ];
        let ready = Verdict::ready(steps, "every target is served");
        let verdicts = vec![
            (ConditionType::Ready, ready),
            (ConditionType::TagKnown, self.tag_known.clone()),
            (ConditionType::Registered, registered),
            (ConditionType::RoutesGranted, routes),
            (ConditionType::TargetsReachable, targets),
        ];
        status.conditions = conditions(verdicts, egress.generation, &egress.status.conditions);
        status
    }
}

/// Fills in `entry`. Returns why the target has no route, and why it cannot be reached.
fn describe_target(
    entry: &mut TargetStatus,
    target: Option<&Target>,
    report: Option<&Report>,
    findings: &Findings,
) -> [Option<Verdict>; 2] {
    let reported = report.and_then(|it| it.targets.iter().find(|it| it.name == entry.name));
    let blank = TargetStatus {
        name: entry.name.clone(),
        listen_port: entry.listen_port,
        ..TargetStatus::default()
    };
    *entry = TargetStatus {
        listen_port: blank.listen_port,
        ..reported.cloned().unwrap_or(blank)
    };
    if let Some(Host::Address(address)) = target.map(|it| &it.host) {
        entry.route = IpNet::from(*address).to_string();
    }
    let pending = Verdict::unknown(Reason::Pending, "the pod has not tried it yet");
    let is_running = reported.is_some() && report.is_some_and(|it| it.node.is_running());
    let route = match (target, &findings.standing.nodes) {
        _ if entry.present => None,
        (Some(target), Some(nodes)) => match missing_route(&target.host, nodes) {
            // A missing grant shows only in the routes of a running pod.
            why if why.reason == Reason::NoGrant && !is_running => Some(pending.clone()),
            why => Some(why),
        },
        _ => Some(Verdict::no(
            Reason::NoRoute,
            "the node has no route to it, and Headscale cannot be asked why",
        )),
    };
    let reach = route.clone().or_else(|| match &*entry.message {
        _ if entry.reachable => None,
        "" => Some(pending),
        why => Some(Verdict::no(Reason::Unreachable, why)),
    });
    let fault = findings.without_service.get(&entry.name).or(reach.as_ref());
    if let Some(fault) = fault.filter(|it| it.status == Some(false)) {
        entry.message.clone_from(&fault.message);
    }
    if let Some(route) = route.as_ref().filter(|it| it.status == Some(false)) {
        entry.reason = route.reason.to_string();
    }
    [route, reach].map(|verdict| {
        let verdict = verdict?;
        let message = format!("target {}: {}", entry.name, verdict.message);
        Some(Verdict { message, ..verdict })
    })
}

fn missing_route(host: &Host, nodes: &[Node]) -> Verdict {
    let Some(&address) = policy::addresses(host, nodes).first() else {
        let message = format!("no node is named {host}; see `headscale nodes list`");
        return Verdict::no(Reason::NotAdvertised, message);
    };
    let is_node = policy::is_node(address, nodes);
    let offers = || nodes.iter().flat_map(|node| offers(node, address));
    match offers().max_by_key(|(.., is_approved)| *is_approved) {
        None if !is_node => Verdict::no(
            Reason::NotAdvertised,
            format!("no node has or advertises {address}; add it to a router's --advertise-routes"),
        ),
        Some((node, route, false)) if !is_node => Verdict::no(
            Reason::NotApproved,
            format!(
                "node {node} advertises {route}, which is not approved; see `headscale nodes \
                 approve-routes`"
            ),
        ),
        _ => {
            let or_name = match host {
                Host::Name(_) => ", and check the domain of the name",
                Host::Address(_) => "",
            };
            let message =
                format!("no peer leads to {host}; grant it to the tag in the policy{or_name}");
            Verdict::no(Reason::NoGrant, message)
        }
    }
}

/// The node's id, each of its routes to the address, and whether that is approved.
fn offers(node: &Node, address: IpAddr) -> impl Iterator<Item = (u64, IpNet, bool)> {
    (node.available_routes.iter())
        .filter(move |route| route.prefix_len() > 0 && route.contains(&address))
        .map(|route| (node.id, *route, node.approved_routes.contains(route)))
}
