//! A Mapping whose backends lie behind the node's own WireGuard device, routed as tailscaled does.

use std::net::IpAddr;

use smartnat_tests::{Echo, FAMILIES, Gateway, Lab, Mode, Netns, Site, WireGuard, eventually};
use socket2::SockRef;

use super::{checksum_errors, pattern};

const OWN: [&str; 2] = ["100.64.0.2", "fd7a:115c:a1e0::2"];
/// The headers of IP and TCP, and TCP's timestamps.
const OVERHEAD: [u32; 2] = [52, 72];

fn addresses(texts: [&str; 2]) -> [IpAddr; 2] {
    texts.map(|text| text.parse().unwrap())
}

/// Each end accepts only the other's own addresses.
fn join(node: &Netns, site: &Site) -> WireGuard {
    let (near, far) = (WireGuard::start(node, &addresses(OWN)), &site.router);
    node.veth("under0", &far.netns, "under0");
    node.ip("address add 172.16.0.1/24 dev under0");
    far.netns.ip("address add 172.16.0.2/24 dev under0");
    let (hosts, port) = (Site::HOST.join(","), WireGuard::PORT);
    near.set(&format!(
        "peer {} allowed-ips {hosts} endpoint 172.16.0.2:{port}",
        far.public_key
    ));
    let own = OWN.join(",");
    far.set(&format!("peer {} allowed-ips {own}", near.public_key));
    for (host, family) in Site::HOST.into_iter().zip(["-4", "-6"]) {
        node.ip(&format!("route add {host} dev tailscale0 table 52"));
        node.run(&format!("ip {family} rule add pref 5270 lookup 52"));
    }
    near
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_mapping_reaches_a_host_behind_wireguard_with_segments_that_fit() {
    for (mode, flags, mtus) in [
        (Mode::Xdp, &[][..], [1280, 1280]),
        (Mode::Auto, &[("--tunnel-mtu", "1200")], [1200, 1280]),
    ] {
        let (lab, site) = (Lab::new(mode), Site::start(&Netns::new()));
        let _device = join(&lab.node, &site);
        let server = Echo::start(&site.host, "far", Gateway::POD);
        let app = Gateway::web(&[]).pods(addresses(Site::HOST));
        let gateway = Gateway::start(lab, &app, flags);
        let too_big = || gateway.maps().counters("web").dropped.too_big;

        for (i, family) in FAMILIES.into_iter().enumerate() {
            let (client, before) = (gateway.lab.from(family.allowed), too_big());
            let stream = client.tcp(Gateway::at(family)).unwrap();
            stream.echo(&pattern(2 << 20, 1)).unwrap();
            assert_eq!(server.peers().last().unwrap().ip(), addresses(OWN)[i]);
            let segment = SockRef::from(&stream.socket).tcp_mss().unwrap();
            assert_eq!(segment, mtus[i] - OVERHEAD[i]);
            assert_eq!(too_big(), before);

            // The first of these teaches the client the path's MTU, and it splits the next.
            let datagrams = client.udp(Gateway::at(family)).unwrap();
            eventually("a large datagram returns", || {
                datagrams.echo(&pattern(1400, 2))
            });
            assert!(too_big() > before);
        }
        let ends = [&gateway.lab.client, &site.host];
        assert_eq!(ends.map(checksum_errors), [0, 0]);
    }
}
