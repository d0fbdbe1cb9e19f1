//! Checks a node, with or without an agent, and changes nothing.

mod check;
mod conntrack;
mod edge;
mod failover;
mod hooks;
mod masquerade;
mod network;
mod node;
mod node_ports;
mod return_path;
mod snat;
mod steering;
mod system;
mod tailnet;
mod tunnel;

use std::path::Path;

use anyhow::Result;
use smartnat_api::kind::Kind;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::return_agent::View;

use self::check::Check;
pub use self::check::{Finding, Level};
use self::node::Node;
use crate::agent::socket;

pub fn examine(pin_dir: &Path, state_dir: &Path) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let (maps, status) = (Maps::open(pin_dir), socket::ask_status(state_dir));
    let maps = maps.and_then(|maps| maps.settings().map(|_| maps));
    macro_rules! check {
        ($name:literal, |$check:ident| $body:expr) => {{
            let findings = &mut findings;
            let $check = &mut Check {
                name: $name,
                findings,
            };
            let outcome: Result<()> = $body;
            if let Err(error) = outcome {
                $check.skip(format!("{error:#}"));
            }
        }};
    }
    // A connector needs nothing of the kernel.
    if let Ok(list) = &status
        && let Some(connector) = &list.connector
    {
        check!("connector", |check| tunnel::connector(
            check, list, connector
        ));
        check!("tunnel", |check| tunnel::sessions(check, list, connector));
        return Ok(findings);
    }
    check!("kernel", |check| system::kernel(check));
    check!("capabilities", |check| system::capabilities(check));
    check!("bpffs", |check| system::bpffs(check, pin_dir));
    let worker = View::open(pin_dir);
    let is_only_worker = worker.is_some() && maps.is_err() && status.is_err();
    if !is_only_worker {
        check!("agent", |check| system::agent(check, &maps, &status));
    }

    let node = Node {
        host: Host::watch()?,
        maps: maps.ok(),
    };
    // The other checks are about a NAT node's own network.
    if let Some(pod) = status.as_ref().ok().and_then(|it| it.pod.as_ref()) {
        check!("tailnet", |check| tailnet::pod(check, pod));
        check!("capacity", |check| node.capacity(check));
        return Ok(findings);
    }
    if let Some(worker) = &worker {
        check!("return agent", |check| node.worker(check, worker));
    }
    if is_only_worker {
        return Ok(findings);
    }
    check!("mode", |check| node.modes(check, status.as_ref().ok()));
    check!("hooks", |check| node.other_programs(check));
    check!("hooks", |check| node.bandwidth_limits(check));
    check!("forwarding", |check| node.forwarding(check));
    check!("routes", |check| node.routes(check));
    check!("client ip", |check| node.client_ip(check, &status));
    check!("steering", |check| node.steering(check));
    check!("addresses", |check| node.addresses(check));
    check!("node ports", |check| node_ports::open_elsewhere(
        check, &status
    ));
    check!("snat ports", |check| node.shared_ports(check));
    check!("masquerade", |check| node.masquerade(check));
    check!("capacity", |check| node.capacity(check));
    let ports = node.edge_ports();
    if !ports.is_empty() {
        check!("edge", |check| node.edge(check, &ports));
        check!("firewall", |check| node.edge_firewall(check, &ports));
    }
    if let Ok(list) = &status
        && list
            .of_kind(Kind::TunnelAccount)
            .chain(list.of_kind(Kind::TunnelBinding))
            .next()
            .is_some()
    {
        check!("tunnel", |check| node.gateway(check, list, &ports));
    }

    // A node that announces nothing has none of these checks.
    match socket::ask_view_briefly(state_dir) {
        Ok(view) if view.ownership.addresses.is_empty() && view.ownership.error.is_none() => {}
        Ok(view) => {
            check!("owners", |check| failover::owners(check, &view));
            check!("standbys", |check| failover::standbys(check, &view));
            check!("sources", |check| failover::sources(check, &view));
            check!("peers", |check| failover::peers(check, &view));
            check!("bgp", |check| failover::routers(check, &view));
            check!("address hook", |check| failover::hook(check, &view));
        }
        Err(_) => check!("owners", |check| node.owners_without_agent(check)),
    }
    check!("conntrack", |check| node.strict_conntrack(check));
    Ok(findings)
}
