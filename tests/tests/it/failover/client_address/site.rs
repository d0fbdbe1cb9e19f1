//! Two NAT nodes and a worker that checks reverse paths, masquerades, and drops invalid packets.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use smartnat_tests::*;

use super::super::overlay::CNI;

pub const PORT: u16 = 9000;
/// It is published, and has no [`Echo`].
pub const SPARE_PORT: u16 = 9001;
const FAR_GATEWAY: [&str; 2] = ["10.9.0.1", "fd00:90::1"];
const FAR_WORKER: [&str; 2] = ["10.9.0.2", "fd00:90::2"];
/// The router carries only what has the nodes' own addresses, as a cloud does.
const ADDRESS_CHECK: &str = r#"table inet check {
    chain through {
        type filter hook forward priority 0; policy drop;
        ip saddr 10.0.0.0/8 accept
        ip6 saddr fd00::/16 accept
    }
}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Routed,
    Vxlan,
    /// The bystander routes between the NAT nodes and the worker.
    BehindRouter,
}

pub struct Site {
    pub lab: FailoverLab,
    pub worker: Agent,
    pub servers: [Echo; 2],
    /// The worker's.
    pub addresses: [IpAddr; 2],
    pub files: Folder,
}

impl Site {
    /// Nothing runs yet.
    pub fn new(layout: Layout, network: Network) -> Self {
        let (mut lab, files) = (FailoverLab::new(layout), Folder::scratch());
        let key = files.join("return.key");
        fs::write(&key, "the key of the lab's return path\n").unwrap();
        for node in &mut lab.nodes {
            node.agent.set_flag("--return-key-file", &key);
        }
        let worker = Agent::new(&lab.ends.node).flag("--role", "return");
        let mut site = Self {
            worker: worker
                .flag("--return-key-file", &key)
                .flag("--max-flows", "4096"),
            servers: lab.ends.serve(PORT),
            addresses: FAMILIES.map(|it| layout.worker(it)),
            lab,
            files,
        };
        let mut gateways = FAMILIES.map(|it| layout.bystander(Segment::Inside, it));
        match network {
            Network::Routed => {}
            Network::Vxlan => site.add_overlay(),
            Network::BehindRouter => gateways = site.move_worker_away(),
        }
        let worker = &site.lab.ends.node;
        if layout.mode == Mode::Xdp {
            // XDP cannot finish a checksum that a sender has left for its NIC.
            for pod in &site.lab.ends.pods {
                pod.run("ethtool -K eth0 tx off");
            }
        }
        for gateway in gateways {
            worker.ip(&format!("route add default via {gateway}"));
        }
        worker.sysctl("net.ipv4.conf.all.rp_filter", "1");
        worker.nft(CNI);
        site
    }

    /// Serves a `Local` Service from the worker, and returns once its pods see their clients.
    pub fn start(layout: Layout, network: Network) -> Self {
        let mut site = Self::new(layout, network);
        site.configure([Some("worker"); 2], Self::app().local_balancer());
        site.worker.restart();
        site.lab.start_from_files();
        site.wait_for_condition("AllPods");
        site.wait_for_workers();
        if network != Network::BehindRouter {
            site.wait_for_direct_path();
        }
        site
    }

    pub fn app() -> App {
        let app = App::new("web")
            .ports(PORT, PORT)
            .ports(SPARE_PORT, SPARE_PORT);
        app.allow(
            FAMILIES
                .map(|it| it.allowed_prefix)
                .into_iter()
                .chain(["10.0.0.0/8"]),
        )
    }

    /// `homes` names each pod's node, or leaves the pod out. `front` is the Service, or other objects.
    pub fn configure(&self, homes: [Option<&str>; 2], front: Value) {
        let mut worker = cluster_node("worker", &self.addresses);
        worker["spec"]["podCIDRs"] = ["10.244.0.0/16", "fd00:244::/32"].as_slice().into();
        let mut objects = vec![FailoverLab::pool("Layer2"), worker];
        for (index, node) in self.lab.nodes.iter().enumerate() {
            let own = FAMILIES.map(|it| self.lab.layout.node(Segment::Inside, it, index));
            objects.push(cluster_node(&node.name, &own));
        }
        if front["kind"] != "Service" {
            objects.push(Self::app().service());
        }
        objects.extend(front.as_array().cloned().unwrap_or(vec![front]));
        for mut slice in Self::app().slices() {
            let endpoints = slice["endpoints"].as_array_mut().unwrap();
            for (endpoint, home) in endpoints.iter_mut().zip(homes) {
                endpoint["nodeName"] = home.into();
            }
            endpoints.retain(|it| !it["nodeName"].is_null());
            objects.push(slice);
        }
        self.lab.config.replace(&to_yaml(&objects));
    }

    /// Waits until the owner of each address gives this reason, and returns the first one's message.
    #[track_caller]
    pub fn wait_for_condition(&self, reason: &str) -> String {
        let messages = FAMILIES.map(|family| {
            let node = self.lab.owner(family.public);
            eventually(
                &format!("ClientIPPreserved has the reason {reason}"),
                || {
                    let status = self.lab.nodes[node].agent.status_of("web");
                    let conditions = status["conditions"].as_array().into_iter().flatten();
                    let mut ours = conditions.filter(|it| it["type"] == super::CONDITION);
                    let found = ours.find(|it| it["reason"] == reason);
                    let message = found.and_then(|it| it["message"].as_str());
                    message.map(str::to_owned).ok_or(status.to_string())
                },
            )
        });
        messages[0].clone()
    }

    /// Waits until the standbys too have a return path to every pod's node.
    pub fn wait_for_workers(&self) {
        for node in &self.lab.nodes {
            eventually_eq("the nodes that do not answer", 0, || {
                super::metric(&node.agent, "smartnat_return_nodes{way=\"closed\"}")
            });
        }
    }

    /// Flows take the tunnel until a hello has told the worker of the newly elected source address.
    fn wait_for_direct_path(&self) {
        for (family, worker) in FAMILIES.into_iter().zip(self.addresses) {
            eventually(&format!("{worker} gets plain packets"), || {
                let said = self.explain(family, family.allowed);
                let is_direct = said.contains(&format!("{worker} gets the packet as it is"));
                is_direct.then_some(()).ok_or(said)
            });
        }
    }

    /// The pod that answers a new flow, and the source that it sees.
    #[track_caller]
    pub fn ask(&self, protocol: Protocol, family: Addresses) -> (usize, IpAddr) {
        let name = self.client(family).ask(protocol, (family.public, PORT));
        let pod = usize::from(name.unwrap() == Lab::POD_NAMES[1]);
        (pod, self.servers[pod].last_peer().unwrap().ip())
    }

    #[track_caller]
    pub fn assert_clients_are_seen(&self) {
        for family in FAMILIES {
            for protocol in Protocol::ALL {
                assert_eq!(self.ask(protocol, family).1, family.allowed, "{protocol:?}");
            }
        }
    }

    pub fn client(&self, family: Addresses) -> Client {
        self.lab.ends.from(family.allowed)
    }

    pub fn explain(&self, family: Addresses, from: IpAddr) -> String {
        let owner = self.lab.owner(family.public);
        let mut command = self.lab.nodes[owner].agent.command("explain");
        command.arg(format!("--from={from}"));
        command.arg(format!("tcp://{}", SocketAddr::new(family.public, PORT)));
        command
            .run()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Moves a pod from the worker to a NAT node.
    pub fn move_pod(&self, pod: usize, node: usize) {
        let (device, home) = (Lab::INSIDE[pod], &self.lab.nodes[node].netns);
        (self.lab.ends.node).ip(&format!("link set {device} netns {}", home.path()));
        home.ip(&format!("link set {device} up"));
        home.wait_for_link(device);
        self.lab.ends.pods[pod].ip("neighbour flush all");
        for (family, length) in FAMILIES.into_iter().zip([24, 64]) {
            home.add_address(device, family.gateways[pod], length);
            let via = self.lab.layout.node(Segment::Inside, family, node);
            let other = &self.lab.nodes[1 - node].netns;
            other.ip(&format!("route add {} via {via}", family.pods[pod]));
        }
    }

    fn add_overlay(&self) {
        let layout = self.lab.layout;
        let nodes = (self.lab.nodes.iter()).map(|it| (&it.netns, layout.device(Segment::Inside)));
        let hosts = nodes
            .zip([1, 2])
            .chain([((&self.lab.ends.node, Lab::PEER), 254)]);
        for ((netns, nic), host) in hosts {
            netns.ip(&format!(
                "link add overlay up type vxlan id 1 local 10.0.0.{host} dstport 8472 dev {nic}"
            ));
            netns.wait_for_link("overlay");
            for other in [1, 2, 254].into_iter().filter(|&it| it != host) {
                let entry = format!("00:00:00:00:00:00 dev overlay dst 10.0.0.{other}");
                netns.run(&format!("bridge fdb append {entry}"));
            }
            netns.ip(&format!(
                "address add 10.245.0.{host}/24 dev overlay
                 address add fd00:245::{host}/64 dev overlay"
            ));
        }
        for node in &self.lab.nodes {
            node.netns.ip("route replace 10.244.0.0/16 via 10.245.0.254
                 route replace fd00:244::/32 via fd00:245::254");
        }
        for pod in &self.lab.ends.pods {
            pod.ip("link set eth0 mtu 1450");
        }
    }

    /// Returns the worker's gateways.
    fn move_worker_away(&mut self) -> [IpAddr; 2] {
        let (router, worker) = (&self.lab.bystander, &self.lab.ends.node);
        let parse = |texts: [&str; 2]| texts.map(|it| it.parse::<IpAddr>().unwrap());
        let gateways = parse(FAR_GATEWAY);
        self.addresses = parse(FAR_WORKER);
        worker.ip("link delete eth0");
        router.veth("far", worker, Lab::PEER);
        router.forward();
        router.nft(ADDRESS_CHECK);
        for (index, pods) in ["10.244.0.0/16", "fd00:244::/32"].into_iter().enumerate() {
            let (address, length) = (self.addresses[index], [24, 64][index]);
            router.add_address("far", gateways[index], length);
            worker.add_address(Lab::PEER, address, length);
            router.ip(&format!("route add {pods} via {address}"));
            let via = self.lab.layout.bystander(Segment::Inside, FAMILIES[index]);
            for node in &self.lab.nodes {
                (node.netns).ip(&format!(
                    "route add {address} via {via}\nroute replace {pods} via {via}"
                ));
            }
        }
        gateways
    }
}
