//! The chart's return path on three real nodes with kube-proxy. Two are NAT nodes, and the pod is on
//! the third.

use std::net::IpAddr;

use serde_json::{Value, json};
use smartnat_tests::*;

use super::CHART;

const EXAMPLE: &str = include_str!("../../../../../examples/client-address/service.yaml");
const CONDITION: &str = "condition=smartnat.aureacentral.com/ClientIPPreserved";
const PODS: [&str; 2] = ["10.244.3.0/24", "fd00:244:3::/64"];
const LENGTHS: [u8; 2] = [24, 64];
const PORTS: [u16; 2] = [25, 514];

struct Site {
    lab: Kubelets,
    /// The clients, and the switch that joins them to the NAT nodes.
    outside: Netns,
    servers: [Echo; 2],
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_pod_on_another_node_sees_its_clients_through_a_failover_and_a_restart() {
    let site = Site::start();
    let cluster = &site.lab.cluster;
    let kubectl_wait = |value: &str| {
        cluster.kubectl(&format!(
            "wait service/mail --for={CONDITION}={value} --timeout=2m"
        ));
    };
    site.helm("install --create-namespace --set-string image.tag=1");
    let pool = json!({
        "addresses": [V4.public, V6.public],
        "announce": "Layer2",
        "sourceAddresses": ["10.77.1.240/29", "fd00:77:1::f0/125"],
    });
    cluster.apply(&to_yaml(&[object("AddressPool", "public", pool)]));
    kubectl_wait("False");
    let conditions = cluster.get("service mail")["status"]["conditions"].to_string();
    assert!(
        conditions.contains("returnPath.enabled=true"),
        "{conditions}"
    );
    eventually("source NAT serves", || {
        site.client(V4).tcp((V4.public, PORTS[0]))
    });
    assert_ne!(site.servers[0].last_peer().unwrap().ip(), V4.allowed);

    site.helm("upgrade --reuse-values --set returnPath.enabled=true");
    site.roll_out("agent");
    site.roll_out("return");
    kubectl_wait("True");
    site.lives_through_everything("tunnel", 100);

    let key = || cluster.get("secret smartnat-return-key -n edge")["data"]["key"].take();
    let made = key();
    site.helm("upgrade --reuse-values --set returnPath.existingSecret=smartnat-return-key");
    assert!(made.is_string() && key() == made);

    site.put_worker_on_the_link();
    site.lives_through_everything("direct", 1);
    site.add_overlay();
    site.lives_through_everything("direct", 1);

    cluster
        .helm()
        .args(["uninstall", "smartnat", "-n", "edge"])
        .run();
    for node in &site.lab.nodes {
        assert!(!node.path("/sys/fs/bpf/smartnat").exists(), "{}", node.name);
    }
}

impl Site {
    /// The NAT nodes are on one link, and the worker is a router away.
    fn start() -> Self {
        let mut lab = Kubelets::start_on_links(&[1, 1, 3]);
        lab.import(&Kubelets::smartnat("localhost/smartnat:1"));
        (lab.cluster).kubectl("label node node1 node2 smartnat.aureacentral.com/nat=true");
        let pod = lab.run_pod("mail", "mail", &lab.nodes[2]);
        lab.cluster.apply(EXAMPLE);
        for node in &mut lab.nodes {
            node.start_kube_proxy(&lab.cluster);
        }
        let outside = Netns::new();
        outside.ip("link add switch up address 02:00:00:00:00:64 type bridge");
        for (node, host) in lab.nodes.iter().zip(1..=2) {
            outside.veth(&node.name, &node.netns, Lab::OUTSIDE);
            outside.ip(&format!("link set {} master switch", node.name));
            node.netns.ip(&format!(
                "address add 203.0.113.{host}/24 dev ext0
                 address add 2001:db8::{host}/64 dev ext0
                 route add default via {}
                 route add default via {}",
                V4.router, V6.router
            ));
        }
        for (family, length) in FAMILIES.into_iter().zip(LENGTHS) {
            outside.add_address("switch", family.router, length);
            outside.ip(&format!("address add {} dev lo", family.allowed));
        }
        // The router has no route to the clients.
        let worker = &lab.nodes[2].netns;
        worker.ip("route add default via 10.77.3.1\nroute add default via fd00:77:3::1");
        worker.sysctl("net.ipv4.conf.all.rp_filter", "1");
        let servers = PORTS.map(|port| Echo::start(&pod, "mail", port));
        Self {
            lab,
            outside,
            servers,
        }
    }

    fn lives_through_everything(&self, way: &str, megabytes: usize) {
        let cluster = &self.lab.cluster;
        self.settle(way);
        let open = |family: Addresses| {
            let client = self.client(family);
            let stream = eventually("the pod answers", || client.tcp((family.public, PORTS[0])));
            let flow = client.udp((family.public, PORTS[1])).unwrap();
            (0..2).for_each(|_| drop(eventually("it answers UDP", || flow.ask())));
            for server in &self.servers {
                assert_eq!(server.last_peer().unwrap().ip(), family.allowed, "{way}");
            }
            (stream, flow)
        };
        let flows = FAMILIES.map(open);
        let mut payload = vec![0; 1_000_003];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        let check = |when: &str, megabytes: usize| {
            for (stream, flow) in &flows {
                let outcome = stream.echo(&payload.repeat(megabytes));
                outcome.unwrap_or_else(|error| panic!("{way}, {when}: {error}"));
                eventually("the pod answers UDP", || flow.ask());
                assert_eq!(self.servers[1].last_peer(), flow.socket.local_addr().ok());
            }
        };
        check("at the start", megabytes);

        let worker = "-l app.kubernetes.io/component=return --field-selector spec.nodeName=node3";
        cluster.kubectl(&format!("-n edge delete pod {worker}"));
        check("while the return agent restarts", 1);
        self.roll_out("return");
        check("after its restart", 1);

        // The two families may have different owners, so each node dies in turn.
        for node in ["node1", "node2"] {
            let networks = [(&self.outside, "switch"), (&cluster.netns, "link1")];
            for (netns, _) in networks {
                netns.ip(&format!("link set {node} nomaster"));
            }
            check("after a node's death", 1);
            for (netns, bridge) in networks {
                netns.ip(&format!("link set {node} master {bridge}"));
            }
            self.settle(way);
        }
    }

    /// Waits until either NAT node may fail, and both reach the worker in this way.
    fn settle(&self, way: &str) {
        let (cluster, reached) = (
            &self.lab.cluster,
            format!("return_nodes{{way=\"{way}\"}} 2"),
        );
        for node in &self.lab.nodes[..2] {
            let agent = "-l app.kubernetes.io/component=agent -o name --field-selector";
            let pod = cluster.kubectl(&format!(
                "-n edge get pods {agent} spec.nodeName={}",
                node.name
            ));
            eventually(&format!("{} is ready for a failover", node.name), || {
                let ask = format!("-n edge exec {pod} -- smartnat addresses -o json");
                let view: Value = serde_json::from_str(&cluster.try_kubectl(&ask)?).unwrap();
                let addresses = view["addresses"].as_object().into_iter().flatten();
                let mut owned = addresses.filter(|(_, it)| !it["owners"][0].is_null());
                let is_home = |(address, it): (&String, &Value)| {
                    let homes = view["local"]["sourceAddresses"].as_array().unwrap();
                    it["owners"][1].is_null()
                        && !it["standbys"][0].is_null()
                        && (!homes.contains(&address.as_str().into())
                            || it["owners"][0]["node"] == *node.name)
                };
                let is_ready = owned.clone().count() == 6 && owned.all(is_home);
                let listen = (node.addresses[0], 9750).into();
                let (_, page) = http::call(&node.netns, listen, "GET", "/metrics", "").unwrap();
                (is_ready && page.contains(&reached))
                    .then_some(())
                    .ok_or(view.to_string())
            });
        }
    }

    /// Joins the worker's link to that of the NAT nodes. It keeps its addresses.
    fn put_worker_on_the_link(&self) {
        let (router, worker) = (&self.lab.cluster.netns, &self.lab.nodes[2]);
        let device = Cluster::DEVICE;
        router.ip("address flush dev node3\nlink set node3 master link1");
        for (index, gateway) in ["10.77.3.1", "fd00:77:3::1"].into_iter().enumerate() {
            router.add_address("link1", gateway.parse().unwrap(), LENGTHS[index]);
            let subnet = ["10.77.1.0/24", "fd00:77:1::/64"][index];
            worker.netns.ip(&format!("route add {subnet} dev {device}"));
            for node in &self.lab.nodes[..2] {
                let (pods, address) = (PODS[index], worker.addresses[index]);
                (node.netns).ip(&format!(
                    "route add {address} dev {device}\nroute add {pods} via {address} dev {device} onlink"
                ));
            }
        }
        worker.netns.ip("neighbour flush all");
    }

    fn add_overlay(&self) {
        let nodes = &self.lab.nodes;
        for (node, host) in nodes.iter().zip(1..) {
            let (netns, own) = (&node.netns, node.addresses[0]);
            netns.ip(&format!(
                "link add overlay up type vxlan id 1 local {own} dstport 8472 dev {}
                 address add 10.245.0.{host}/24 dev overlay
                 address add fd00:245::{host}/64 dev overlay",
                Cluster::DEVICE
            ));
            for other in nodes
                .iter()
                .map(|it| it.addresses[0])
                .filter(|it| *it != own)
            {
                netns.run(&format!(
                    "bridge fdb append 00:00:00:00:00:00 dev overlay dst {other}"
                ));
            }
        }
        let gateways: [IpAddr; 2] = ["10.245.0.3", "fd00:245::3"].map(|it| it.parse().unwrap());
        for node in &nodes[..2] {
            for (pods, via) in PODS.into_iter().zip(gateways) {
                node.netns.ip(&format!("route replace {pods} via {via}"));
            }
        }
    }

    fn helm(&self, arguments: &str) {
        let (verb, flags) = arguments.split_once(' ').unwrap();
        let mut helm = self.lab.cluster.helm();
        helm.args([verb, "smartnat", CHART, "-n", "edge", "--wait"]);
        helm.args(flags.split(' ')).run();
    }

    fn roll_out(&self, component: &str) {
        let command = format!("-n edge rollout status daemonset/smartnat-{component} --timeout=5m");
        self.lab.cluster.kubectl(&command);
    }

    fn client(&self, family: Addresses) -> Client {
        Client::new(&self.outside, family.allowed)
    }
}
