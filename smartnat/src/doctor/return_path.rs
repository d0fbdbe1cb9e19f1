//! Whether pods can see their clients: on a NAT node, and on a node that runs `--role return`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::return_path::obstacle;
use smartnat_core::status::condition::CLIENT_IP_PRESERVED;
use smartnat_dataplane::return_agent::View;

use super::check::Check;
use super::node::Node;
use crate::agent::socket::List;
use crate::text::{counted, show_some};

impl Node {
    /// A node on which no object wants its clients' addresses has no finding.
    pub(super) fn client_ip(&self, check: &mut Check, status: &Result<List>) -> Result<()> {
        let items = status.iter().flat_map(|it| &it.items);
        let hidden = items.filter_map(|item| {
            let mut conditions = item["status"]["conditions"].as_array()?.iter();
            let found = conditions.find(|it| it["type"] == CLIENT_IP_PRESERVED)?;
            let (namespace, name) = (&item["metadata"]["namespace"], &item["metadata"]["name"]);
            let name = format!("{}/{}", namespace.as_str()?, name.as_str()?);
            (found["status"] == "False").then_some((name, found["message"].as_str()?))
        });
        let hidden: Vec<_> = hidden.collect();
        if let Some((_, first)) = hidden.first() {
            let (cause, fix) = first
                .split_once("; ")
                .unwrap_or((first, "see `smartnat status`"));
            let names = show_some(hidden.iter().map(|it| &it.0));
            check.warn(
                format!("{names} should see clients' addresses, but {cause}"),
                fix,
            );
        }
        // The pins of an earlier release have no such map.
        let paths = self
            .maps
            .iter()
            .filter_map(|it| it.entries(maps::RETURNS).ok());
        let paths = paths
            .flatten()
            .map(|(_, path)| path)
            .filter(|it| it.ifindex != 0);
        let nodes: BTreeSet<_> = paths
            .map(|it| (it.node, it.returns_to == Ip6::default()))
            .collect();
        if !nodes.is_empty() {
            let tunnels = nodes.iter().filter(|(_, is_tunnel)| *is_tunnel).count();
            let all = show_some(nodes.iter().map(|(node, _)| IpAddr::from(*node)));
            check.otherwise_ok(format!(
                "the return path reaches {all}; {tunnels} of them by its tunnel"
            ));
        }
        Ok(())
    }

    pub(super) fn worker(&self, check: &mut Check, worker: &View) -> Result<()> {
        let interfaces = worker.interfaces()?;
        if interfaces.is_empty() {
            check.fail(
                "it is attached to no interface",
                "name the one toward the NAT nodes with --interfaces, and see its log",
            );
        }
        let is_outer = |ip: IpAddr| {
            (self.host.held()).any(|(it, _)| it.ip == ip && interfaces.contains(&it.ifindex))
        };
        let obstacles = worker.obstacles()?;
        for (obstacle, cause, fix) in [
            (
                obstacle::NO_ROUTE,
                "no default route of the family leaves by one of its interfaces",
                "add one through the interface toward the NAT nodes; its gateway gets no reply",
            ),
            (
                obstacle::RP_FILTER,
                "the default route is on another interface, and rp_filter is strict",
                "set rp_filter to 2 on the interface toward the NAT nodes",
            ),
        ] {
            let some = obstacles
                .iter()
                .filter(|it| it.1 == obstacle && is_outer(it.0));
            let some = show_some(some.map(|it| it.0));
            if !some.is_empty() {
                check.warn(format!("it cannot return replies for {some}: {cause}"), fix);
            }
        }
        let counters = worker.counters()?;
        if counters.hellos == 0 && counters.wrong_key != 0 {
            check.fail(
                "it has been greeted only with another key",
                "give all nodes the same --return-key-file, and restart their agents",
            );
        }
        let names = show_some(interfaces.iter().map(|it| self.host.name_of(*it)));
        let gateways = match show_some(worker.gateways()?).as_str() {
            "" => String::new(),
            some => format!("; NAT nodes on its link: {some}"),
        };
        let hellos = counted(counters.hellos, "hello");
        check.otherwise_ok(format!("on {names}; it has answered {hellos}{gateways}"));
        Ok(())
    }
}
