//! Pods behind VXLAN, on hosts that check reverse paths, masquerade, and drop invalid packets.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use serde_json::{Value, json};
use smartnat_tests::*;

pub const CNI: &str = r#"table inet cni {
    chain early {
        type filter hook prerouting priority raw
        meta l4proto { tcp, udp } iifname != "lo" fib saddr . iif oif missing drop
    }
    chain through { type filter hook forward priority 0; ct state invalid drop; }
    chain out {
        type nat hook postrouting priority srcnat
        ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/15 masquerade
        ip6 saddr fd00:244::/32 ip6 daddr != fd00:244::/31 masquerade
    }
}"#;
const MTU: u16 = 1450;
const WORKER: u8 = 254;
const PORT: u16 = 9000;
/// On `nat-2`'s outer interface, in a pool that announces nothing.
const PLAIN: [&str; 2] = ["203.0.113.100", "2001:db8::100"];

/// Two NAT nodes and the worker, each known by the last byte of its addresses.
struct Overlay {
    lab: FailoverLab,
    /// Where each pod runs.
    homes: [u8; 2],
    servers: [Echo; 2],
}

impl Overlay {
    fn start(layout: Layout, homes: [u8; 2]) -> Self {
        let lab = FailoverLab::new(layout);
        let servers = lab.ends.serve(PORT);
        let mut site = Self {
            lab,
            homes,
            servers,
        };
        for host in [1, 2, WORKER] {
            site.join(host);
        }
        for (address, length) in PLAIN.into_iter().zip([32, 128]) {
            let node = site.netns(2);
            node.add_address(Lab::OUTSIDE, address.parse().unwrap(), length);
        }
        site.configure(|host| host);
        site.lab.start_from_files();
        site
    }

    fn netns(&self, host: u8) -> &Netns {
        match host {
            WORKER => &self.lab.ends.node,
            _ => &self.lab.nodes[usize::from(host) - 1].netns,
        }
    }

    fn join(&self, host: u8) {
        let netns = self.netns(host);
        let nic = match host {
            WORKER => Lab::PEER,
            _ => self.lab.layout.device(Segment::Inside),
        };
        netns.ip(&format!(
            "link add overlay up type vxlan id 1 local 10.0.0.{host} dstport 8472 dev {nic}"
        ));
        netns.wait_for_link("overlay");
        for other in [1, 2, WORKER].into_iter().filter(|&it| it != host) {
            let entry = format!("00:00:00:00:00:00 dev overlay dst 10.0.0.{other}");
            netns.run(&format!("bridge fdb append {entry}"));
        }
        for (address, length) in tunnel_ends(host).into_iter().zip([24, 64]) {
            netns.add_address("overlay", address, length);
        }
        for (pod, &home) in self.homes.iter().enumerate() {
            if home == host {
                self.place(pod);
                continue;
            }
            for (family, via) in FAMILIES.into_iter().zip(tunnel_ends(home)) {
                netns.ip(&format!("route add {} via {via}", family.pods[pod]));
            }
        }
        if host == WORKER {
            for family in FAMILIES {
                let via = self.lab.layout.bystander(Segment::Inside, family);
                netns.ip(&format!("route add default via {via}"));
            }
        }
        netns.sysctl("net.ipv4.conf.all.rp_filter", "1");
        netns.nft(CNI);
    }

    /// Only the pod's end of its veth has the overlay's MTU, so its node reports no larger packet.
    fn place(&self, pod: usize) {
        let (device, home) = (Lab::INSIDE[pod], self.netns(self.homes[pod]));
        self.lab.ends.pods[pod].ip(&format!("link set {} mtu {MTU}", Lab::PEER));
        if self.homes[pod] != WORKER {
            let there = home.path();
            (self.netns(WORKER)).ip(&format!("link set {device} netns {there}"));
            home.ip(&format!("link set {device} up"));
            home.wait_for_link(device);
            for (family, length) in FAMILIES.into_iter().zip([24, 64]) {
                home.add_address(device, family.gateways[pod], length);
            }
            if self.lab.layout.mode == Mode::Xdp {
                self.lab.ends.pods[pod].face_xdp(Lab::PEER);
            }
        }
    }

    /// `named` gives the host that an endpoint names in place of its pod's.
    fn configure(&self, named: impl Fn(u8) -> u8) {
        let plain = PLAIN.map(|it| it.parse().unwrap());
        let mut objects = vec![
            FailoverLab::pool("Layer2"),
            object("AddressPool", "plain", json!({"addresses": PLAIN})),
            node(1, "10.0.0.1", "fd00:10::1"),
            node(2, "10.0.0.2", "fd00:10::2"),
            node(WORKER, "10.0.0.254", "fd00:10::fe"),
            node(9, "192.0.2.9", "2001:db8:9::9"),
        ];
        let apps = [App::new("web"), App::new("plain").addresses(plain)];
        let apps = apps.map(|app| app.ports(PORT, PORT));
        for app in apps.iter().chain(&Traffic::apps()) {
            objects.extend([app.mapping(), app.service()]);
            for mut slice in app.slices() {
                for (pod, home) in self.homes.into_iter().enumerate() {
                    slice["endpoints"][pod]["nodeName"] = name(named(home)).into();
                }
                objects.push(slice);
            }
        }
        self.lab.config.replace(&to_yaml(&objects));
    }

    /// Moves the public addresses to this node, and leaves the other as a standby.
    fn move_to(&self, node: usize) {
        self.lab.drain(1 - node);
        for family in FAMILIES {
            eventually_eq("the owner", node, || self.lab.owner(family.public));
        }
        self.lab.undrain(1 - node);
        self.lab.settle();
    }

    /// Opens connections until one reaches this pod, and returns it with the source that the pod sees.
    fn connect(&self, family: Addresses, to: IpAddr, pod: usize) -> (Stream, IpAddr) {
        let stream = eventually("a connection reaches the pod", || {
            let stream = self.lab.ends.from(family.allowed).tcp((to, PORT));
            let stream = stream.map_err(|error| error.to_string())?;
            match stream.pod == Lab::POD_NAMES[pod] {
                true => Ok(stream),
                false => Err(stream.pod),
            }
        });
        (stream, self.servers[pod].last_peer().unwrap().ip())
    }

    fn explain(&self, node: usize, family: Addresses, to: IpAddr) -> String {
        let mut command = self.lab.nodes[node].agent.command("explain");
        command.arg(format!("--from={}", family.allowed));
        command.arg(format!("tcp://{}", SocketAddr::new(to, PORT)));
        let words = command.run();
        words.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn keeps_connections(&self, node: usize) -> Value {
        let status = self.lab.nodes[node].agent.status_of(FailoverLab::POOL);
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|it| it["type"] == "KeepsConnections");
        found.cloned().unwrap_or_default()
    }
}

fn tunnel_ends(host: u8) -> [IpAddr; 2] {
    [format!("10.245.0.{host}"), format!("fd00:245::{host}")].map(|it| it.parse().unwrap())
}

fn name(host: u8) -> String {
    format!("nat-{host}")
}

fn node(host: u8, v4: &str, v6: &str) -> Value {
    let addresses = [v4, v6].map(|it| json!({"type": "InternalIP", "address": it}));
    let (metadata, status) = (json!({"name": name(host)}), json!({"addresses": addresses}));
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
}

/// More than any window, so that a firewall which sees only one direction would stop it.
#[track_caller]
fn push(streams: &[Stream], when: &str) {
    for stream in streams {
        let outcome = stream.echo(&vec![7; 2 << 20]);
        outcome.unwrap_or_else(|error| panic!("{when}: {stream:?}: {error}"));
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn streams_to_a_worker_outlive_their_node_and_other_objects_keep_the_overlay() {
    let mut site = Overlay::start(Layout::nodes(2).mode(Mode::Xdp), [WORKER; 2]);
    site.move_to(0);
    let mut traffic = site.lab.traffic(20);
    let mut streams = Vec::new();
    for (index, family) in FAMILIES.into_iter().enumerate() {
        let (stream, source) = site.connect(family, family.public, 0);
        assert!(site.lab.sources(0).contains(&source), "{source}");
        streams.push(stream);
        let (plain, worker) = (
            PLAIN[index].parse().unwrap(),
            site.lab.layout.worker(family),
        );
        let (stream, source) = site.connect(family, plain, 0);
        assert_eq!(source, tunnel_ends(2)[index]);
        streams.push(stream);

        let said = site.explain(0, family, family.public);
        assert!(said.contains(&format!("via {worker} on int0")), "{said}");
        let said = site.explain(1, family, plain);
        assert!(said.contains("on overlay"), "{said}");
        only_the_inner_link_carries_replies(&site, family);

        // The NIC would carry it, and the pod's veth would drop it without a word.
        let large = site.lab.ends.from(family.allowed);
        let (large, headers) = (large.udp((family.public, PORT)).unwrap(), [28, 48][index]);
        eventually("a full frame arrives in pieces", || {
            large.echo(&vec![1; 1500 - headers])
        });
    }
    push(&streams, "before");

    // The survivor has to ask for the worker's MAC by itself.
    site.netns(2).ip("neighbour flush dev int0");
    site.lab.power_off(0);
    traffic.wait_for_progress("after the owner's death");
    push(&streams, "after the owner's death");
    assert_eq!(traffic.stop().faults, [""; 0]);
}

/// Another host sends in the pod's name, to the owner's MAC on each of its links.
fn only_the_inner_link_carries_replies(site: &Overlay, family: Addresses) {
    let lab = &site.lab;
    let flow = lab.ends.from(family.allowed);
    let flow = flow.udp((family.public, PORT)).unwrap();
    let pod = usize::from(flow.ask().unwrap() == Lab::POD_NAMES[1]);
    let (address, source) = (family.pods[pod], site.servers[pod].last_peer().unwrap());
    let length = if address.is_ipv4() { 32 } else { 128 };
    lab.bystander.add_address("lo", address, length);
    let socket = lab.bystander.enter(|| UdpSocket::bind((address, PORT)));
    let socket = socket.unwrap();
    for segment in [Segment::Outside, Segment::Inside] {
        let (via, to) = (lab.layout.node(segment, family, 0), source.ip());
        let device = lab.layout.device(segment);
        let mac = lab.layout.mac(segment, 0).map(|it| format!("{it:02x}"));
        lab.bystander.ip(&format!(
            "neighbour replace {via} lladdr {} dev {device}\nroute replace {to} via {via}",
            mac.join(":")
        ));
        socket.send_to(device.as_bytes(), source).unwrap();
    }
    let mut first = [0; 4];
    flow.socket.recv(&mut first).unwrap();
    assert_eq!(&first, b"int0");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn streams_to_a_pod_on_a_nat_node_move_away_from_it_and_back() {
    let mut site = Overlay::start(Layout::nodes(2).one_nic(), [WORKER, 2]);
    let open = |site: &Overlay| FAMILIES.map(|it| site.connect(it, it.public, 1).0);
    site.move_to(1);
    let mut traffic = site.lab.traffic(20);
    let mut streams = Vec::from(open(&site));
    push(&streams, "on the pod's node");

    site.move_to(0);
    traffic.wait_for_progress("on the other node");
    streams.extend(open(&site));
    push(&streams, "on the other node");

    site.lab.power_off(0);
    traffic.wait_for_progress("after the owner's death");
    push(&streams, "after the owner's death");
    assert_eq!(traffic.stop().faults, [""; 0]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_tunnel_that_cannot_be_bypassed_carries_flows_from_the_nodes_own_address() {
    let site = Overlay::start(Layout::nodes(2), [WORKER; 2]);
    site.move_to(0);
    let falls_back = |cause: &str| {
        eventually(&format!("the pool says \"{cause}\""), || {
            let condition = site.keeps_connections(0);
            let says = condition["status"] == "False" && condition.to_string().contains(cause);
            says.then_some(()).ok_or(condition)
        });
        let (_, source) = site.connect(V4, V4.public, 0);
        assert_eq!(source, tunnel_ends(1)[0]);
        let said = site.explain(0, V4, V4.public);
        assert!(
            said.contains(cause) && said.contains("on overlay"),
            "{said}"
        );
    };
    let recovers = || {
        eventually_eq("KeepsConnections", "True", || {
            site.keeps_connections(0)["status"].take()
        });
        let (_, source) = site.connect(V4, V4.public, 0);
        assert!(site.lab.sources(0).contains(&source), "{source}");
    };

    site.configure(|_| 9);
    falls_back("is on no link");
    site.configure(|_| 8);
    falls_back("its node is not known");
    let (earlier, source) = site.connect(V6, V6.public, 0);
    assert_eq!(source, tunnel_ends(1)[1]);
    site.configure(|host| host);
    recovers();
    push(&[earlier], "once the tunnel is bypassed");

    // It stands for a policy that encrypts the tunnel's own packets.
    let node = site.netns(1);
    let selector = "dst 10.0.0.254 proto udp dport 4789 dir out";
    node.ip(&format!("xfrm policy add {selector} tmpl proto esp"));
    falls_back("may be encrypted");
    node.ip(&format!("xfrm policy delete {selector}"));
    recovers();

    let _vpn = Tunnel::new([node, site.netns(WORKER)], MTU.into());
    for (host, other) in [(1, WORKER), (WORKER, 1)] {
        let address = format!("10.245.1.{host} peer 10.245.1.{other}");
        (site.netns(host)).ip(&format!("address add {address} dev {}", Tunnel::DEVICE));
    }
    recovers();
    node.ip(&format!("route replace {} via 10.245.1.254", V4.pods[0]));
    eventually_eq("the source", "10.245.1.1", || {
        site.connect(V4, V4.public, 0).1.to_string()
    });
}
