//! What the agents say about their peers and their addresses.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::FailoverLab;
use crate::{Run, eventually};

impl FailoverLab {
    /// `smartnat addresses -o json` on this node. Null while its agent does not answer.
    pub fn view(&self, viewer: usize) -> Value {
        let mut command = self.nodes[viewer].agent.command("addresses");
        let output = command.args(["-o", "json"]).outcome();
        let view = serde_json::from_slice(&output.stdout).ok();
        view.filter(|_| output.status.success()).unwrap_or_default()
    }

    /// The viewer's entry for a peer, or null.
    pub fn peer_view(&self, viewer: usize, peer: usize) -> Value {
        let view = self.view(viewer);
        let is_it = |entry: &&Value| {
            entry["address"] == self.peer_address(peer).to_string()
                || entry["member"]["name"] == self.nodes[peer].name
        };
        let found = items(&view["peers"]).find(is_it);
        found.cloned().unwrap_or_default()
    }

    /// The nodes that announce the address, as one node sees it.
    pub fn owners(&self, viewer: usize, address: IpAddr) -> Vec<usize> {
        let view = self.view(viewer);
        let owners = &view["addresses"][address.to_string()]["owners"];
        let is_owner = |&node: &usize| items(owners).any(|it| it["node"] == self.nodes[node].name);
        (0..self.nodes.len()).filter(is_owner).collect()
    }

    /// Waits until the reachable nodes agree that one of them announces the address.
    #[track_caller]
    pub fn owner(&self, address: IpAddr) -> usize {
        eventually(&format!("{address} has one owner"), || {
            let seen: Vec<_> = (self.reachable())
                .map(|viewer| self.owners(viewer, address))
                .collect();
            let is_agreed = seen.iter().all(|owners| *owners == seen[0]);
            match seen[0][..] {
                [owner] if is_agreed && self.nodes[owner].is_reachable => Ok(owner),
                _ => Err(seen),
            }
        })
    }

    /// The source addresses that the node opens its flows from.
    pub fn sources(&self, node: usize) -> Vec<IpAddr> {
        serde_json::from_value(self.view(node)["local"]["sourceAddresses"].take())
            .unwrap_or_default()
    }

    /// Waits until any one node may fail: the reachable nodes are up, synced and agreed, each address
    /// has an owner among them, and each that is not drained announces its own source addresses.
    /// Returns the first one's view.
    #[track_caller]
    pub fn settle(&self) -> Value {
        eventually("the nodes have settled", || {
            let mut views: Vec<_> = self.reachable().map(|node| self.view(node)).collect();
            match views.iter().try_for_each(|view| check(view, &views)) {
                Ok(()) => Ok(views.swap_remove(0)),
                Err(reason) => Err(format!("{reason} in {}", json!(views)).replace('"', "")),
            }
        })
    }

    /// How many flows of this Mapping are in a node's table, replicas included.
    pub fn flows(&self, node: usize, mapping: &str) -> u64 {
        let mut command = self.nodes[node].agent.command("flows");
        command.args(["--object", mapping, "--limit", "1", "-o", "json"]);
        let listed: Value = serde_json::from_slice(&command.outcome().stdout).unwrap_or_default();
        listed["total"].as_u64().unwrap_or(0)
    }

    /// Waits until each reachable node has so many flows of this Mapping.
    #[track_caller]
    pub fn wait_for_flows(&self, mapping: &str, count: usize) {
        for node in self.reachable() {
            let name = &self.nodes[node].name;
            eventually(&format!("{name} has {count} flows of {mapping}"), || {
                let flows = self.flows(node, mapping);
                (flows >= count as u64).then_some(()).ok_or(flows)
            });
        }
    }

    /// The nodes that have power, and that no fault separates from the others.
    pub fn reachable(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_reachable)
    }
}

fn check(view: &Value, all: &[Value]) -> Result<(), String> {
    let (local, name) = (&view["local"], &view["local"]["name"]);
    let require = |holds: bool, what: &str| holds.then_some(()).ok_or(format!("{name}: {what}"));
    require(local["synced"] == true, "not synced")?;
    for other in all.iter().filter(|other| other["local"] != *local) {
        let is_it = |peer: &Value| peer["state"] == "Up" && peer["member"] == other["local"];
        require(items(&view["peers"]).any(is_it), "a peer is not known")?;
    }
    let addresses = view["addresses"].as_object().into_iter().flatten();
    require(addresses.clone().next().is_some(), "no addresses")?;
    let is_present = |owner: &Value| all.iter().any(|it| it["local"]["name"] == owner["node"]);
    let mut has_sources = false;
    for (address, entry) in addresses {
        let owners = &entry["owners"];
        let count = items(owners).count();
        let is_shared = entry["method"] == "BGP" && entry["isSource"] == false;
        let is_owned = count == 1 || (is_shared && count > 1) || !entry["obstacle"].is_null();
        let is_agreed = items(owners).eq(items(&all[0]["addresses"][address]["owners"]));
        let is_settled = is_owned && is_agreed && items(owners).all(is_present);
        require(is_settled, &format!("the owners of {address}"))?;
        // Under a hook all nodes share one source address, which moves with the public ones.
        has_sources |= entry["isSource"] == true && entry["method"] != "Hook";
    }
    if local["drain"].is_null() && has_sources {
        let is_home = |source: &Value| {
            view["addresses"][source.as_str().unwrap_or_default()]["owners"][0]["node"] == *name
        };
        let sources = || items(&local["sourceAddresses"]);
        let are_home = sources().next().is_some() && sources().all(is_home);
        require(are_home, "its source addresses are away")?;
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
