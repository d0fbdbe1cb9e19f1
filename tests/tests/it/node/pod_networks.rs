//! Pods behind a bridge, an overlay, a tunnel and two paths, on a node with a strict firewall.

use std::net::IpAddr;

use smartnat_tests::{Echo, Gateway, Lab, Mode, Netns, Tunnel};

use super::exercise;

const POD: [&str; 2] = ["10.244.9.5", "fd00:244:9::5"];

const FIREWALL: &str = "table inet strict {
    chain early { type filter hook prerouting priority 0; ct state invalid meta l4proto != ipv6-icmp drop; }
    chain through { type filter hook forward priority 0; policy drop; }
}";

fn address(netns: &Netns, device: &str, host: u8) {
    netns.ip(&format!("address add 10.244.9.{host}/24 dev {device}\naddress add fd00:244:9::{host}/64 dev {device} nodad"));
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
    for back in 0..2 {
        serve_over(|lab, pod| {
            for path in 0..2 {
                let device = format!("path{path}");
                lab.node.veth(&device, pod, &device);
                if lab.mode == Mode::Xdp {
                    pod.face_xdp(&device);
                }
                for (netns, host) in [(&lab.node, 1), (pod, 2)] {
                    netns.ip(&format!("address add 172.16.{path}.{host}/24 dev {device}\naddress add fd00:16:{path}::{host}/64 dev {device} nodad"));
                }
            }
            lab.node
                .ip("address add 172.17.0.1/32 dev lo\naddress add fd00:17::1/128 dev lo");
            lab.node.ip("route add 10.244.9.0/24 src 172.17.0.1 nexthop via 172.16.0.2 nexthop via 172.16.1.2");
            lab.node.ip("route add fd00:244:9::/64 src fd00:17::1 nexthop via fd00:16:0::2 nexthop via fd00:16:1::2");
            address(pod, "lo", 5);
            pod.ip(&format!("route add default via 172.16.{back}.1 src 10.244.9.5\nroute add default via fd00:16:{back}::1 src fd00:244:9::5"));
        });
    }
}
