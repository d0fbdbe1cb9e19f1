//! A gateway's status, from the last reconciliation's findings and its pod's newest report.

use std::collections::BTreeSet;

use ipnet::IpNet;
use smartnat_api::tailnet::gateway::Spec;
use smartnat_api::tailnet::status::{GatewayReport, GatewayStatus};

use super::claims::Claim;
use super::node;
use crate::controller::pod::Pod;
use crate::controller::reason::{ConditionType, Reason};
use crate::controller::server::unchecked;
use crate::controller::site::not_approved;
use crate::controller::standing::{Describe, Standing, pending};
use crate::controller::verdict::{Verdict, Verdicts, conditions};
use crate::resource::Gateway;

pub struct Findings {
    pub standing: Standing,
    /// Without what the pod reports.
    pub status: GatewayStatus,
    /// `None` unless all of its objects are written.
    pub written: Option<Written>,
}

pub struct Written {
    pub config_hash: String,
    pub routes: BTreeSet<IpNet>,
    /// Why Headscale refuses its auto-approvers.
    pub rejection: Option<Verdict>,
    pub knows_stale_nodes: bool,
}

impl Describe for Findings {
    type Spec = Spec;

    fn untouched(gateway: &Gateway, obstacle: Option<Verdict>) -> Self {
        let mut status = gateway.status.clone();
        node::remember(gateway, &mut status);
        Self {
            standing: Standing::new(gateway, obstacle),
            status,
            written: None,
        }
    }

    fn standing(&self) -> &Standing {
        &self.standing
    }

    fn describe(&self, gateway: &Gateway, pods: &[&Pod]) -> GatewayStatus {
        let mut status = GatewayStatus {
            observed_generation: gateway.generation,
            pod: None,
            ..self.status.clone()
        };
        let verdicts = match (&gateway.spec, &self.written) {
            (Ok(spec), Some(written)) => self.judge((gateway, spec), written, pods, &mut status),
            _ => {
                let why = self.standing.obstacle.clone();
                vec![(ConditionType::Ready, why.unwrap_or_else(pending))]
            }
        };
        status.conditions = conditions(verdicts, gateway.generation, &gateway.status.conditions);
        status
    }
}

impl Findings {
    fn judge(
        &self,
        (gateway, spec): (&Gateway, &Spec),
        written: &Written,
        pods: &[&Pod],
        status: &mut GatewayStatus,
    ) -> Verdicts {
        let (is_alive, registered) = self.standing.registration(gateway.report(), pods);
        let alive = gateway.status.pod.as_ref().filter(|_| is_alive);
        let report = alive.filter(|it| it.config_hash == written.config_hash);
        status.forwards = alive.map(|it| it.forwards.clone()).unwrap_or_default();
        let workload = match report {
            _ if spec.replicas == 0 => Verdict::no(Reason::Stopped, "spec.replicas is 0"),
            Some(it) if !it.node.error.is_empty() => {
                Verdict::no(Reason::NotProgrammed, &it.node.error)
            }
            Some(_) => Verdict::yes(Reason::Current, "the pod serves the latest configuration"),
            None if is_alive => Verdict::no(Reason::Pending, "the pod has yet to follow a change"),
            None => registered.clone(),
        };
        let from_pod =
            |error: fn(&GatewayReport) -> &String, [yes, no]: [Reason; 2], fine| match report
                .map(error)
            {
                Some(why) if why.is_empty() => Verdict::yes(yes, fine),
                Some(why) => Verdict::no(no, why),
                None => pending(),
            };
        let dns = from_pod(
            |it| &it.dns_error,
            [Reason::Serving, Reason::NotServing],
            "CoreDNS serves the latest zone",
        );
        let cluster_dns = from_pod(
            |it| &it.cluster_dns_error,
            [Reason::Forwarded, Reason::NotForwarded],
            "the cluster's DNS answers for the zone",
        );
        let (routes, service) = (self.routes(spec, written, status), service(spec, status));
        let failed = status.forwards.iter().find(|it| !it.message.is_empty());
        let steps = [
            self.standing.obstacle.clone(),
            Some(workload.clone()),
            Some(registered.clone()),
            // Traffic flows in an outage of Headscale's, and while new routes wait.
            Some(routes.clone())
                .filter(|it| ![Reason::NotChecked, Reason::QuietPeriod].contains(&it.reason)),
            Some(dns.clone()),
            Some(service.clone()),
            failed.map(|it| {
                Verdict::no(Reason::Unreachable, &it.message).about(&format!("forward {}", it.name))
            }),
        ];
        vec![
            (
                ConditionType::Ready,
                Verdict::ready(steps, "it routes, and serves its zone"),
            ),
            (ConditionType::WorkloadCurrent, workload),
            (ConditionType::Registered, registered),
            (ConditionType::RoutesInSync, routes),
            (ConditionType::DNSReady, dns),
            (ConditionType::ServiceReady, service),
            (ConditionType::ClusterDNSForward, cluster_dns),
            (ConditionType::StaleNodes, stale_nodes(written, status)),
        ]
    }

    fn routes(&self, spec: &Spec, written: &Written, status: &mut GatewayStatus) -> Verdict {
        let Some(nodes) = &self.standing.nodes else {
            return unchecked();
        };
        let node = node::find(nodes, status);
        let advertised = node.iter().flat_map(|it| &it.available_routes);
        status.routes_advertised = advertised.copied().collect();
        let approved = node.iter().flat_map(|it| &it.approved_routes);
        let approved = approved.filter(|it| status.routes_advertised.contains(it));
        status.routes_approved = approved.copied().collect();
        let Some(node) = node else {
            return pending();
        };
        if let Some(tag) = spec.tags.iter().find(|it| !node.tags.contains(it)) {
            let message = format!(
                "node {} lacks {tag}, since spec.tags are only for a new node; see `headscale \
                 nodes tag`",
                node.id
            );
            return Verdict::no(Reason::TagMismatch, message);
        }
        if status.routes_advertised != written.routes {
            let message = "Headscale does not show the node's latest routes yet";
            return Verdict::no(Reason::NotAdvertised, message);
        }
        if let Some(prefix) = written.routes.difference(&status.routes_approved).next() {
            let waiting = Verdict::no(Reason::NotApproved, not_approved(prefix));
            return written.rejection.clone().unwrap_or(waiting);
        }
        match &status.route_plan.pending_since {
            Some(since) => Verdict::no(
                Reason::QuietPeriod,
                format!("other routes have been wanted since {since}, and follow once they stand"),
            ),
            None => Verdict::yes(Reason::InSync, "every route is advertised and approved"),
        }
    }
}

/// The Tailnet's condition. Headscale's API does not show its DNS settings, so each gateway reports
/// what its tailscaled has been told. `None` without a gateway that runs.
pub fn split_dns(claims: &[Claim]) -> Option<Verdict> {
    let verdicts = claims.iter().filter_map(|claim| {
        let spec = claim.grant.as_ref().ok()?.spec;
        let (zone, address) = (&spec.dns.zone, spec.service.address);
        let report = claim.gateway.status.pod.as_ref();
        let Some((report, servers)) = report.and_then(|it| Some((it, it.split_dns.as_ref()?)))
        else {
            let message = format!(
                "the gateway of {zone} has not said what Headscale tells it; if that lasts, its \
 tailscaled is from before May 2026"
            );
            return Some(Verdict::unknown(Reason::Pending, message));
        };
        let mut own = report.node.tailnet_ips.iter().chain([&address]);
        Some(match own.any(|it| servers.contains(&it.to_string())) {
            true => Verdict::yes(
                Reason::Configured,
                "Headscale sends each zone to its gateway",
            ),
            false => Verdict::no(
                Reason::NotConfigured,
                format!(
                    "peers do not ask the gateway for {zone}; add `{zone}: [{address}]` to \
                     dns.nameservers.split in Headscale's configuration"
                ),
            ),
        })
    });
    verdicts.min_by_key(|it| (it.is_true(), !it.is_false()))
}

fn service(spec: &Spec, status: &GatewayStatus) -> Verdict {
    let wanted = spec.service.address;
    match status.service_ip {
        Some(address) if address == wanted => {
            Verdict::yes(Reason::Assigned, format!("its Service has {wanted}"))
        }
        _ => Verdict::no(
            Reason::NoAddress,
            format!("no load balancer has given its Service {wanted}; see the Service's Events"),
        ),
    }
}

fn stale_nodes(written: &Written, status: &GatewayStatus) -> Verdict {
    match &status.stale_nodes[..] {
        _ if !written.knows_stale_nodes => {
            Verdict::unknown(Reason::NotChecked, "its own node is not known")
        }
        [] => Verdict::no(Reason::NoneFound, "no other node has its name or its keys"),
        ids => Verdict::yes(
            Reason::Found,
            format!(
                "these nodes have its name or its keys: {}; if they are dead, see `headscale nodes \
                 delete`",
                ids.join(", ")
            ),
        ),
    }
}
