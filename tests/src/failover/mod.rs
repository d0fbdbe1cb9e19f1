//! A dual-stack network with several NAT nodes, which can be cut off, killed and rebooted.
//!
//! ```text
//!                                       ext0  nat-1  int0                       pod0 ── pods[0]
//! client ── lan0  router  eth0 ── switch <               > switch ── eth0  worker <
//!                                       ext0  nat-2  int0                       pod1 ── pods[1]
//! ```
//!
//! The clients, the pods and the public addresses are those of [`Lab`], but no interface has a
//! public address. With one NIC there is one switch, and `ext0` is on both subnets.
//!
//! ```no_run
//! # use smartnat_tests::*;
//! let mut lab = FailoverLab::new(Layout::nodes(2));
//! lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
//! lab.start_from_files();
//! let mut traffic = lab.traffic(20);
//! lab.power_off(lab.owner(V4.public));
//! traffic.wait_for_progress("after the owner's death");
//! assert_eq!(traffic.stop().faults, [""; 0]);
//! ```

mod faults;
mod layout;
mod network;
mod owners;
mod wire;

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

pub use self::layout::{Layout, Mac, Segment};
pub use self::wire::Listener;
use crate::{Agent, App, Cluster, Config, Folder, Lab, Netns, Traffic, V4, object, to_yaml};

pub struct FailoverLab {
    pub nodes: Vec<NatNode>,
    pub layout: Layout,
    /// The client and the pods. Its `node` is the worker.
    pub ends: Lab,
    /// It forwards, and hashes on ports where a route has several next hops.
    pub router: Netns,
    pub switch: Netns,
    /// A host on both subnets that has no part in the traffic.
    pub bystander: Netns,
    /// The file that all agents read.
    pub config: Config,
    files: Folder,
}

pub struct NatNode {
    pub agent: Agent,
    /// A reboot replaces it.
    pub netns: Netns,
    pub name: String,
    /// False while it is cut off or has no power.
    is_reachable: bool,
}

impl FailoverLab {
    pub const PEER_PORT: u16 = 7950;
    /// The name of [`FailoverLab::pool`].
    pub const POOL: &str = "public";

    /// The agents have a name, a key, a mode and a small table, and do not run yet.
    pub fn new(layout: Layout) -> Self {
        let mut lab = Self {
            nodes: Vec::new(),
            layout,
            ends: Lab {
                mode: layout.mode,
                client: Netns::new(),
                node: Netns::new(),
                pods: [Netns::new(), Netns::new()],
            },
            router: Netns::new(),
            switch: Netns::new(),
            bystander: Netns::new(),
            config: Config::new(""),
            files: Folder::scratch(),
        };
        lab.build_network();
        let key = lab.files.join("peer.key");
        fs::write(&key, "the key that the lab's nodes share\n").expect("write the key");
        for node in 0..layout.nodes {
            let (netns, name) = (lab.build_node(node), format!("nat-{}", node + 1));
            let agent = Agent::new(&netns)
                .flag("--mode", layout.mode.name())
                .flag("--node-name", &name)
                .flag("--max-flows", "16384")
                .flag("--peer-key-file", &key);
            lab.nodes.push(NatNode {
                agent,
                netns,
                name,
                is_reachable: true,
            });
        }
        lab
    }

    /// An AddressPool with the public addresses of both families, and source addresses.
    pub fn pool(announce: &str) -> Value {
        let spec = json!({
            "addresses": ["203.0.113.8/29", "2001:db8::10/125"],
            "announce": announce,
            "sourceAddresses": Layout::SOURCES,
        });
        object("AddressPool", Self::POOL, spec)
    }

    /// Replaces the agents' file, and does not wait.
    pub fn configure(&self, pool: &Value, apps: &[App]) {
        let apps: String = apps.iter().map(App::yaml).collect();
        self.config
            .replace(&(to_yaml(std::slice::from_ref(pool)) + &apps));
    }

    /// Where the other nodes reach this one's agent.
    pub fn peer_address(&self, node: usize) -> SocketAddr {
        (self.layout.node(Segment::Inside, V4, node), Self::PEER_PORT).into()
    }

    /// Gives each agent the file, and all nodes as its peers.
    pub fn use_files(&mut self) {
        let peers = (0..self.nodes.len()).map(|node| self.peer_address(node).ip().to_string());
        let peers = peers.collect::<Vec<_>>().join(",");
        for node in &mut self.nodes {
            node.agent.set_flag("--config", self.config.path());
            node.agent.set_flag("--peers", &peers);
        }
    }

    /// Links each node to the cluster, which no fault but a reboot interrupts. The agents listen for
    /// their peers on the inner network, and act as the administrator.
    pub fn use_cluster(&mut self, cluster: &Cluster) {
        for index in 0..self.nodes.len() {
            let listen = self.peer_address(index).to_string();
            let node = &mut self.nodes[index];
            cluster.connect(&node.netns);
            node.agent.set_flag("--kubeconfig", cluster.kubeconfig());
            node.agent.set_flag("--peer-listen", listen);
        }
    }

    /// Starts all agents at once, and waits until they are ready.
    #[track_caller]
    pub fn start_agents(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.agent.spawn());
        for node in &mut self.nodes {
            node.agent.wait_ready();
        }
    }

    /// Starts all agents from the file, and waits until they have [settled](Self::settle).
    #[track_caller]
    pub fn start_from_files(&mut self) {
        self.use_files();
        self.start_agents();
        self.settle();
    }

    /// Starts traffic to [`Traffic::apps`], and returns once every node has the streams' flows.
    #[track_caller]
    pub fn traffic(&self, streams: usize) -> Traffic {
        let traffic = Traffic::start_for_failover(&self.ends, streams);
        traffic.wait_for_progress("at the start");
        self.wait_for_flows("streams", streams);
        traffic
    }
}
