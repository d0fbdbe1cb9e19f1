//! smartnat with floating addresses, and a second node that copies its flows.
//!
//! ```text
//! node  peer0 ── peer0  standby  outside, inside ── a namespace that sends nothing
//! ```

use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use smartnat_tests::{Agent, Config, Folder, Netns, Run, eventually, object, to_yaml};

use crate::site::{MAPPINGS, Site};

const PEERS: [&str; 2] = ["10.9.0.1", "10.9.0.2"];

pub struct Pair {
    pub agent: Agent,
    pub standby: Agent,
    /// The floating address that the node opens its flows from.
    pub source: IpAddr,
    _keep: (Config, Folder, Netns),
}

impl Pair {
    /// The node must not have the public address on an interface.
    pub fn start(node: &Netns, site: Site, max_flows: Option<u32>) -> Result<Self> {
        let (standby, beyond, files) = (Netns::new(), Netns::new(), Folder::scratch());
        standby.forward();
        node.veth("peer0", &standby, "peer0");
        standby.face_xdp("peer0");
        for (device, address) in [
            ("outside", site.standby_outside()),
            ("inside", site.standby_inside()),
        ] {
            standby.veth(device, &beyond, device);
            standby.add_address(device, address, site.link_prefix_length());
        }
        standby.ip(&format!(
            "route add default via {}\nroute add {} via {}",
            site.router_outside(),
            site.pod_network(),
            site.router_inside()
        ));

        let pool = json!({
            "addresses": [site.public()],
            "announce": "Layer2",
            "sourceAddresses": site.floating_sources(),
        });
        let apps: String = (0..MAPPINGS).map(|n| site.app(n).yaml()).collect();
        let config = Config::new(&(to_yaml(&[object("AddressPool", "public", pool)]) + &apps));
        fs::write(
            files.join("key"),
            "the key that the benchmark's nodes share",
        )?;
        let roles = [(node, "xdp", PEERS[0]), (&standby, "tc", PEERS[1])];
        let mut agents = roles.map(|(netns, mode, address)| {
            netns.ip(&format!("address add {address}/24 dev peer0"));
            let mut agent = Agent::new(netns)
                .config(&config)
                .flag("--mode", mode)
                .flag("--node-name", format!("nat-{mode}"))
                .flag("--peers", PEERS.join(","))
                .flag("--peer-key-file", files.join("key"));
            if let Some(flows) = max_flows {
                agent.set_flag("--max-flows", flows.to_string());
            }
            agent.spawn();
            agent
        });
        agents.iter_mut().for_each(Agent::wait_ready);
        let [source, _] = agents.each_ref().map(|agent| wait_for_source(agent, site));
        let [agent, standby] = agents;
        Ok(Self {
            agent,
            standby,
            source: source.context("the node's source address is not an address")?,
            _keep: (config, files, beyond),
        })
    }
}

pub fn is_synced(agent: &Agent) -> bool {
    view(agent)["local"]["synced"] == true
}

/// Waits until the agent is synced with its peer, and all three addresses are announced.
fn wait_for_source(agent: &Agent, site: Site) -> Option<IpAddr> {
    eventually("the two nodes have settled", || {
        let view = view(agent);
        let (local, peer) = (&view["local"], &view["peers"][0]);
        let source = &local["sourceAddresses"][0];
        let owner = |address: &str| &view["addresses"][address]["owners"][0]["node"];
        let is_settled = local["synced"] == true
            && peer["member"]["synced"] == true
            && owner(&site.public().to_string()).is_string()
            && source
                .as_str()
                .is_some_and(|it| *owner(it) == local["name"]);
        match is_settled {
            true => Ok(serde_json::from_value(source.clone()).ok()),
            false => Err(view.to_string()),
        }
    })
}

fn view(agent: &Agent) -> Value {
    let output = agent.command("addresses").args(["-o", "json"]).outcome();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}
