//! Pods behind a bridge, an overlay, a tunnel and two paths, on a node with a strict firewall.

use std::net::IpAddr;

use smartnat_tests::{
    Echo, FAMILIES, Gateway, Lab, Mode, Netns, Protocol, Tunnel, V4, V6, eventually_eq,
};

use super::{exercise, said, wait_for_reason};

const POD: [&str; 2] = ["10.244.9.5", "fd00:244:9::5"];

const FIREWALL: &str = "table inet strict {
    chain early { type filter hook prerouting priority 0; ct state invalid meta l4proto != ipv6-icmp drop; }
    chain through { type filter hook forward priority 0; policy drop; }
}";

fn address(netns: &Netns, device: &str, host: u8) {
    netns.ip(&format!("address add 10.244.9.{host}/24 dev {device}\naddress add fd00:244:9::{host}/64 dev {device}"));
}

/// `connect` joins the pod to the node. The agent is told only of the outside interface.
fn serve_over<T>(connect: impl Fn(&Lab, &Netns) -> T) {
    for mode in [Mode::Xdp, Mode::Auto] {
        let (lab, pod) = (Lab::new(mode), Netns::new());
        lab.node.nft(FIREWALL);
        let _link = connect(&lab, &pod);
        let _server = Echo::start(&pod, "far", Gateway::POD);
        let app = Gateway::web(&[]).pods(POD.map(|pod| pod.parse::<IpAddr>().unwrap()));
        let gateway = Gateway::start(lab, &app, &[("--interfaces", "^ext0$")]);
        assert_eq!(exercise(&gateway.lab.client), "far");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pods_behind_a_bridge() {
    serve_over(|lab, pod| {
        lab.node.veth("port0", pod, "eth0");
        lab.node
            .ip("link add cni0 up type bridge\nlink set port0 master cni0");
        lab.node.wait_for_link("cni0");
        address(&lab.node, "cni0", 1);
        address(pod, "eth0", 5);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pods_behind_vxlan() {
    serve_over(|lab, pod| {
        lab.node.veth("under0", pod, "under0");
        for (netns, [here, there], host) in [(&lab.node, [1, 2], 1), (pod, [2, 1], 5)] {
            netns.ip(&format!("address add 172.16.0.{here}/24 dev under0"));
            netns.ip(&format!("link add overlay up type vxlan id 1 remote 172.16.0.{there} dstport 8472 dev under0"));
            netns.wait_for_link("overlay");
            address(netns, "overlay", host);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pods_behind_vxlan_whose_far_end_is_in_the_route() {
    serve_over(|lab, pod| {
        lab.node.veth("under0", pod, "under0");
        for (netns, end, [here, there], [host, peer]) in [
            (&lab.node, "external", [1, 2], [1, 5]),
            (pod, "id 1 remote 172.16.0.1", [2, 1], [5, 1]),
        ] {
            netns.ip(&format!(
                "address add 172.16.0.{here}/24 dev under0
                 link add overlay up address 02:00:00:00:00:0{here} type vxlan {end} dstport 8472
                 neighbour add 10.244.9.{peer} lladdr 02:00:00:00:00:0{there} dev overlay
                 neighbour add fd00:244:9::{peer} lladdr 02:00:00:00:00:0{there} dev overlay"
            ));
            netns.wait_for_link("overlay");
            address(netns, "overlay", host);
        }
        for pod in POD {
            let route = format!("route add {pod} encap ip id 1 dst 172.16.0.2 dev overlay");
            lab.node.ip(&route);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pods_behind_a_tunnel_without_ethernet() {
    serve_over(|lab, pod| {
        let tunnel = Tunnel::new([&lab.node, pod], 1420);
        address(&lab.node, Tunnel::DEVICE, 1);
        address(pod, Tunnel::DEVICE, 5);
        tunnel
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn replies_may_take_the_other_path_of_a_multipath_route() {
    for (back, uses_objects) in [(0, false), (1, false), (0, true), (1, true)] {
        serve_over(|lab, pod| {
            for path in 0..2 {
                let device = format!("path{path}");
                lab.node.veth(&device, pod, &device);
                if lab.mode == Mode::Xdp {
                    pod.face_xdp(&device);
                }
                for (netns, host) in [(&lab.node, 1), (pod, 2)] {
                    netns.ip(&format!("address add 172.16.{path}.{host}/24 dev {device}\naddress add fd00:16:{path}::{host}/64 dev {device}"));
                }
            }
            lab.node
                .ip("address add 172.17.0.1/32 dev lo\naddress add fd00:17::1/128 dev lo");
            lab.node.sysctl("net.ipv4.nexthop_compat_mode", "0");
            for (id, route, [first, second]) in [
                (
                    40,
                    "10.244.9.0/24 src 172.17.0.1",
                    ["172.16.0.2", "172.16.1.2"],
                ),
                (
                    60,
                    "fd00:244:9::/64 src fd00:17::1",
                    ["fd00:16:0::2", "fd00:16:1::2"],
                ),
            ] {
                lab.node.ip(&match uses_objects {
                    false => format!("route add {route} nexthop via {first} nexthop via {second}"),
                    true => format!(
                        "nexthop add id {id}1 via {first} dev path0
                         nexthop add id {id}2 via {second} dev path1
                         nexthop add id {id} group {id}1/{id}2
                         route add {route} nhid {id}"
                    ),
                });
            }
            address(pod, "lo", 5);
            pod.ip(&format!("route add default via 172.16.{back}.1 src 10.244.9.5\nroute add default via fd00:16:{back}::1 src fd00:244:9::5"));
        });
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_nexthop_that_is_replaced_is_followed_without_a_route_event() {
    let lab = Lab::new(Mode::Auto);
    lab.node.sysctl("net.ipv4.nexthop_compat_mode", "0");
    let point_at = |node: &Netns, pod: usize| {
        for (id, family) in [(4, V4), (6, V6)] {
            let (via, device) = (family.pods[pod], Lab::INSIDE[pod]);
            node.ip(&format!("nexthop replace id {id} via {via} dev {device}"));
        }
    };
    point_at(&lab.node, 0);
    lab.node
        .ip("route add 10.244.9.0/24 nhid 4\nroute add fd00:244:9::/64 nhid 6");
    lab.pods.iter().for_each(|pod| address(pod, "lo", 5));
    let app = Gateway::web(&[]).pods(POD.map(|pod| pod.parse::<IpAddr>().unwrap()));
    let gateway = Gateway::start(lab, &app, &[]);
    for (pod, name) in Lab::POD_NAMES.into_iter().enumerate() {
        point_at(&gateway.lab.node, pod);
        for family in FAMILIES {
            eventually_eq("the pod", Some(name.to_owned()), || {
                let at = Gateway::at(family);
                gateway.lab.ask(Protocol::Tcp, family.allowed, at).ok()
            });
        }
    }
}

/// The devices and routes are Cilium's; its programs are not there.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_local_pod_of_cilium_needs_endpoint_routes() {
    let (lab, pod) = (Lab::new(Mode::Auto), Netns::new());
    lab.node.veth("cilium_host", &lab.node, "cilium_net");
    lab.node.veth("lxc1", &pod, "eth0");
    lab.node.ip("address add 10.244.9.1/32 dev cilium_host
        address add fd00:244:9::1/128 dev cilium_host
        route add 10.244.9.1/32 dev cilium_host
        route add 10.244.9.0/24 via 10.244.9.1 dev cilium_host src 10.244.9.1
        route add 10.244.8.0/24 via 10.244.9.1 dev cilium_host src 10.244.9.1
        route add fd00:244:9::/64 dev cilium_host src fd00:244:9::1
        route add fd00:244:8::/64 dev cilium_host src fd00:244:9::1
        address add fe80::1/64 dev lxc1");
    pod.ip("address add 10.244.9.5/32 dev eth0
        address add fd00:244:9::5/128 dev eth0
        route add default via 10.244.9.1 dev eth0 onlink
        route add default via fe80::1 dev eth0");
    let _server = Echo::start(&pod, "local", Gateway::POD);
    let app = |pods: [&str; 2]| Gateway::web(&[]).pods(pods.map(|it| it.parse().unwrap()));
    let remote = ["10.244.8.5", "fd00:244:8::5"];
    let gateway = Gateway::start(lab, &app(remote), &[]);
    wait_for_reason(&gateway, "Programmed");
    for pods in [[POD[0], remote[1]], [remote[0], POD[1]]] {
        gateway.apply(&app(pods).yaml());
        assert!(wait_for_reason(&gateway, "Unservable").contains("endpointRoutes.enabled=true"));
        assert!(said(&gateway, "doctor").contains("endpointRoutes.enabled=true"));
    }
    gateway.apply(&app(POD).yaml());
    for pod in POD {
        gateway.lab.node.ip(&format!("route add {pod} dev lxc1"));
    }
    wait_for_reason(&gateway, "Programmed");
    assert_eq!(exercise(&gateway.lab.client), "local");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn doctor_names_a_pod_whose_replies_to_clients_never_come() {
    let app = Gateway::web(&[0]).spec("preserveClientIP", true.into());
    let gateway = Gateway::start(Lab::new(Mode::Auto), &app, &[]);
    let lab = &gateway.lab;
    let ask = || lab.ask(Protocol::Tcp, V4.allowed, Gateway::at(V4));
    let complaint = format!("{}:{} answered no client", V4.pods[0], Gateway::POD);
    lab.pods[0].ip("route del default");
    assert!(ask().is_err());
    assert!(said(&gateway, "doctor").contains(&complaint));
    lab.pods[0].ip(&format!("route add default via {}", V4.gateways[0]));
    assert_eq!(ask().unwrap(), "a");
    assert!(!said(&gateway, "doctor").contains(&complaint));
}

/// The devices and the filter are those that the CNI bandwidth plugin adds.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn doctor_names_a_bandwidth_limit_that_smartnat_skips() {
    let lab = Lab::new(Mode::Auto);
    lab.node.ip("link add bwp0 up type ifb");
    lab.node.run("tc qdisc add dev pod1 ingress");
    lab.node.run(
        "tc filter add dev pod1 ingress prio 1 protocol all u32 match u32 0 0 \
         action mirred egress redirect dev bwp0",
    );
    let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    let report = said(&gateway, "doctor");
    // Without tcx, the two filters collide instead.
    let complaints = ["from pod1 skips the CNI bandwidth", "cannot attach to pod1"];
    assert!(complaints.iter().any(|it| report.contains(it)), "{report}");
}
