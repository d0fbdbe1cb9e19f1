//! The commands of `docs/metallb.md`, on two real nodes with kube-proxy.

mod stand_in;

use std::env;
use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::{
    Client, Cluster, Echo, Folder, Kubelets, Netns, Run, binary, eventually_eq, smartnat,
};

use self::stand_in::{Service, TARGET_PORT};
use super::CHART;
use super::failover::{CLIENT, join_on_one_link};

const PAGE: &str = include_str!("../../../../../../docs/metallb.md");
const IMAGE: &str = concat!("registry.example.com/smartnat:", env!("CARGO_PKG_VERSION"));
/// None has the address that smartnat would pick for a new Service.
const SERVICES: &[Service] = &[
    // It asked for nothing, and has ends of prefixes that smartnat itself passes over.
    Service {
        name: "web",
        app: "pod2",
        traffic_policy: "Cluster",
        port: (Tcp, 80),
        annotations: &[("metallb.io/ip-allocated-from-pool", "lan")],
        addresses: &["198.18.0.255", "2001:db8:2:1::"],
    },
    Service {
        name: "dns-tcp",
        app: "pod1",
        traffic_policy: "Cluster",
        port: (Tcp, 53),
        annotations: &[("metallb.universe.tf/allow-shared-ip", "dns")],
        addresses: &["198.18.0.253"],
    },
    Service {
        name: "dns-udp",
        app: "pod2",
        traffic_policy: "Cluster",
        port: (Udp, 53),
        annotations: &[("metallb.universe.tf/allow-shared-ip", "dns")],
        addresses: &["198.18.0.253"],
    },
    Service {
        name: "mail",
        app: "pod1",
        traffic_policy: "Local",
        port: (Tcp, 80),
        annotations: &[("metallb.io/loadBalancerIPs", "198.18.0.251,2001:db8:2:1::3")],
        addresses: &["198.18.0.251", "2001:db8:2:1::3"],
    },
    // Its pool has autoAssign: false.
    Service {
        name: "admin",
        app: "pod2",
        traffic_policy: "Cluster",
        port: (Tcp, 80),
        annotations: &[("metallb.io/address-pool", "internal")],
        addresses: &["198.18.0.35"],
    },
];

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn every_service_answers_on_the_address_that_metallb_gave_it() {
    let mut site = Kubelets::start(2);
    for node in &mut site.nodes {
        node.start_kube_proxy(&site.cluster);
    }
    let (cluster, lan) = (&site.cluster, join_in_both_families(&site));
    site.import(&Kubelets::smartnat(IMAGE));
    stand_in::install(cluster, SERVICES);
    let _pods = [0, 1].map(|index| {
        let name = format!("pod{}", index + 1);
        Echo::start(
            &site.run_pod(&name, &name, &site.nodes[index]),
            &name,
            TARGET_PORT,
        )
    });
    let shell = Shell::new(cluster);
    let identities = || cluster.kubectl("get services -o jsonpath={.items[*].metadata.uid}");
    let before = identities();

    shell.follow(&["1. Install smartnat", "2. Convert the configuration"]);
    assert_served(cluster, &lan, "VIP");

    let printed = shell.follow(&["3. Switch", "4. Check"]);
    assert!(printed.contains("\n198.18.0.255 "), "{printed}");
    assert_served(cluster, &lan, "Proxy");
    shell.follow(&["5. Keep connections through a failover"]);
    assert_served(cluster, &lan, "Proxy");

    shell.follow(&["Go back"]);
    // MetalLB keeps the addresses that it finds in a status, and its speakers announce them anew.
    for service in SERVICES {
        let status = cluster.get(&format!("service {}", service.name))["status"].take();
        let shown = ingress(&status).map(|it| it["ip"].as_str().unwrap().parse().unwrap());
        service.write_status(cluster, shown.collect());
    }
    lan.ip("neighbour flush dev switch");
    assert_served(cluster, &lan, "VIP");
    assert_eq!(identities(), before);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_api_server_takes_the_converted_examples() {
    let cluster = crate::cluster::start();
    let mut convert = smartnat();
    convert.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/convert"));
    convert.args("convert --announce=Layer2 metallb.yaml cilium.yaml kube-vip.yaml".split(' '));
    cluster.apply(&convert.run());
    let names = cluster.kubectl("get addresspools,bgppeers -o jsonpath={.items[*].metadata.name}");
    assert_eq!(names, "cidr-shop lan public range-global shop tor");
}

/// Under `VIP` kube-proxy forwards, and under `Proxy` it does not.
#[track_caller]
fn assert_served(cluster: &Cluster, lan: &Netns, mode: &str) {
    let all = cluster.get("services");
    for service in SERVICES {
        let mut items = all["items"].as_array().unwrap().iter();
        let stored = items
            .find(|it| it["metadata"]["name"] == service.name)
            .unwrap();
        let shown = ingress(&stored["status"]).map(|it| json!([it["ip"], it["ipMode"]]));
        let expected = service.addresses().map(|it| json!([it, mode]));
        assert_eq!(
            Value::from_iter(shown),
            Value::from_iter(expected),
            "{stored}"
        );
        for address in service.addresses() {
            let source = if address.is_ipv4() {
                CLIENT
            } else {
                on_lan(100)
            };
            let (protocol, port) = service.port;
            let what = format!("who answers for {} on {address}", service.name);
            eventually_eq(&what, service.app, || {
                let answer = Client::new(lan, source).ask(protocol, (address, port));
                answer.unwrap_or_else(|error| error.to_string())
            });
        }
    }
}

fn ingress(status: &Value) -> impl Iterator<Item = &Value> {
    status["loadBalancer"]["ingress"]
        .as_array()
        .into_iter()
        .flatten()
}

fn on_lan(host: u16) -> IpAddr {
    Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, host).into()
}

fn join_in_both_families(site: &Kubelets) -> Netns {
    let lan = join_on_one_link(site);
    lan.add_address("switch", on_lan(100), 48);
    for (node, (own, other)) in site.nodes.iter().zip([(1, 2), (2, 1)]) {
        node.netns.add_address("lan0", on_lan(own), 48);
        (node.netns).ip(&format!(
            "route add fd00:244:{other}::/64 via {}",
            on_lan(other)
        ));
    }
    lan
}

/// The reader's shell, in a folder that has the chart.
struct Shell<'a> {
    cluster: &'a Cluster,
    folder: Folder,
}

impl<'a> Shell<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let folder = Folder::scratch();
        symlink(format!("{CHART}/.."), folder.join("charts")).unwrap();
        symlink(binary(), folder.join("smartnat")).unwrap();
        Self { cluster, folder }
    }

    /// Runs every `sh` block under these headings, and returns what they printed.
    #[track_caller]
    fn follow(&self, headings: &[&str]) -> String {
        let mut script = String::new();
        for heading in headings {
            let section = PAGE.split("\n## ").find(|it| it.starts_with(heading));
            let blocks = section.expect(heading).split("```sh\n").skip(1);
            let commands: String = blocks.map(|it| it.split_once("```").unwrap().0).collect();
            assert!(!commands.is_empty(), "{heading} has no commands");
            // The lab's subnet takes the place of the example's.
            script += &commands.replace("192.0.2.", "198.18.0.");
        }
        let helm = self.cluster.helm();
        let mut bash = self.cluster.netns.command("bash");
        bash.envs(
            helm.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        bash.env(
            "PATH",
            format!("{}:{}", self.folder.display(), env::var("PATH").unwrap()),
        );
        bash.current_dir(&*self.folder)
            .args(["-exo", "pipefail", "-c", &script])
            .run()
    }
}
