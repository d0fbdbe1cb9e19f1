//! Builds the devices, addresses and routes of a [`FailoverLab`].

use std::net::IpAddr;

use super::{FailoverLab, Mac, Segment};
use crate::{Addresses, FAMILIES, Lab, Mode, Netns};

impl FailoverLab {
    /// Adds `device` to `host`, on a new port of the switch. Its IPv6 starts a moment later.
    pub fn plug(&self, host: &Netns, device: &str, segment: Segment, port: &str) {
        let (there, bridge) = (host.path(), self.layout.bridge(segment));
        self.switch.ip(&format!(
            "link add {port} up master {bridge} type veth peer name {device} netns {there}"
        ));
        host.ip(&format!("link set {device} up"));
    }

    /// Everything but the NAT nodes.
    pub(super) fn build_network(&self) {
        let (layout, client, worker) = (self.layout, &self.ends.client, &self.ends.node);
        // A switch sends nothing of its own.
        self.switch
            .sysctl("net.ipv6.conf.default.disable_ipv6", "1");
        for &link in layout.links() {
            let (bridge, device) = (layout.bridge(link), layout.device(link));
            self.switch.ip(&format!("link add {bridge} up type bridge"));
            self.plug(&self.bystander, device, link, &format!("other-{device}"));
        }
        self.plug(&self.router, Lab::PEER, Segment::Outside, "router");
        self.plug(worker, Lab::PEER, Segment::Inside, "worker");
        self.router.veth("lan0", client, Lab::PEER);
        for (device, pod) in Lab::INSIDE.into_iter().zip(&self.ends.pods) {
            worker.veth(device, pod, Lab::PEER);
        }
        for host in [&self.router, worker] {
            host.forward();
            host.wait_for_link(Lab::PEER);
        }
        for version in ["ipv4", "ipv6"] {
            let key = format!("net.{version}.fib_multipath_hash_policy");
            self.router.sysctl(&key, "1");
        }
        for (family, lan) in FAMILIES.into_iter().zip(["100.64.0.", "2001:db8:c::"]) {
            let [near, far] = [1, 2].map(|host| format!("{lan}{host}").parse().unwrap());
            self.router.ip(&[
                address(family, layout.router(family), Lab::PEER),
                address(family, near, "lan0"),
                format!("route add {} via {far}", family.allowed_prefix),
                format!("route add {} via {far}", family.denied),
            ]
            .join("\n"));
            client.ip(&format!(
                "{}\naddress add {} dev eth0\naddress add {} dev eth0\nroute add default via {near}",
                address(family, far, Lab::PEER),
                family.allowed,
                family.denied,
            ));
            worker.ip(&address(family, layout.worker(family), Lab::PEER));
            self.ends.address_pods(family);
            let own = Segment::ALL
                .map(|it| address(family, layout.bystander(it, family), layout.device(it)));
            self.bystander.ip(&own.join("\n"));
        }
    }

    /// A node as it is after booting.
    pub(super) fn build_node(&self, node: usize) -> Netns {
        let (netns, layout) = (Netns::new(), self.layout);
        netns.forward();
        for &link in layout.links() {
            let (port, device) = (layout.port(link, node), layout.device(link));
            let (mac, there) = (text(layout.mac(link, node)), netns.path());
            self.switch.ip(&format!(
                "link add {port} up master {} type veth peer name {device} address {mac} netns {there}",
                layout.bridge(link),
            ));
            if layout.mode == Mode::Xdp {
                self.switch.face_xdp(&port);
            }
            netns.ip(&format!("link set {device} up"));
        }
        for &link in layout.links() {
            netns.wait_for_link(layout.device(link));
        }
        netns.ip(&self.network_settings(node));
        netns
    }

    /// The `ip` commands that give a node its addresses and routes.
    pub fn network_settings(&self, node: usize) -> String {
        let (layout, mut lines) = (self.layout, Vec::new());
        for (family, pods) in FAMILIES.into_iter().zip(["10.244.0.0/16", "fd00:244::/32"]) {
            for segment in Segment::ALL {
                let own = layout.node(segment, family, node);
                lines.push(address(family, own, layout.device(segment)));
            }
            let (router, worker) = (layout.router(family), layout.worker(family));
            lines.push(format!("route replace default via {router}"));
            lines.push(format!("route replace {pods} via {worker}"));
        }
        lines.join("\n")
    }
}

/// As `ip` writes it.
pub(super) fn text(mac: Mac) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

fn address(family: Addresses, address: IpAddr, device: &str) -> String {
    let length = family.link_prefix;
    format!("address replace {address}/{length} dev {device}")
}
