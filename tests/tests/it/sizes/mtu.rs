//! Path MTU discovery through the NAT. Both ends have an MTU of 1,500, and no MSS is clamped.

use smartnat_tests::{Client, FAMILIES, Gateway, Lab, Mode, Netns};

use super::{checksum_errors, pattern};

/// Moves the allowed addresses behind the client, which becomes a router with a narrow link.
fn client_behind(lab: &Lab, mtu: u32) -> Netns {
    let far = Netns::new();
    lab.client.forward();
    lab.client.veth("far0", &far, "eth0");
    lab.client
        .ip("address add 172.16.0.1/24 dev far0\naddress add fd00:16::1/64 dev far0");
    far.ip("address add 172.16.0.2/24 dev eth0\naddress add fd00:16::2/64 dev eth0");
    far.run("ethtool -K eth0 tx off");
    for (family, [near_end, far_end], bits) in [
        (FAMILIES[0], ["172.16.0.1", "172.16.0.2"], 32),
        (FAMILIES[1], ["fd00:16::1", "fd00:16::2"], 128),
    ] {
        lab.client
            .ip(&format!("address del {}/{bits} dev eth0", family.allowed));
        lab.client.ip(&format!(
            "route add {} via {far_end} mtu lock {mtu}",
            family.allowed
        ));
        far.add_address("eth0", family.allowed, bits);
        far.ip(&format!("route add default via {near_end}"));
    }
    far
}

fn learned_mtu(netns: &Netns, destination: std::net::IpAddr) -> String {
    let route = netns.ip(&format!("route get {destination}"));
    let mut words = route.split_whitespace().skip_while(|word| *word != "mtu");
    words.nth(1).unwrap_or("none").to_owned()
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_narrow_link_near_the_client_reaches_the_pod_as_an_error() {
    for mode in [Mode::Xdp, Mode::Auto] {
        let lab = Lab::new(mode);
        let far = client_behind(&lab, 1280);
        let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
        for family in FAMILIES {
            // The router that reports is not an allowed source.
            let stream = Client::new(&far, family.allowed)
                .tcp(Gateway::at(family))
                .unwrap();
            stream.echo(&pattern(2 << 20, 1)).unwrap();
            assert_eq!(
                learned_mtu(&gateway.lab.pods[0], family.gateways[0]),
                "1280"
            );
        }
        assert_eq!(gateway.maps().counters("web").flows_total, 2);
        assert_eq!(checksum_errors(&gateway.lab.pods[0]), 0);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_narrow_link_or_route_on_the_node_is_judged_by_the_segment() {
    for (mode, toward_pod) in [
        (Mode::Xdp, true),
        (Mode::Auto, true),
        (Mode::Xdp, false),
        (Mode::Auto, false),
    ] {
        let lab = Lab::new(mode);
        for family in FAMILIES {
            lab.node.ip(&match toward_pod {
                true => format!("route add {} dev pod0 mtu lock 1300", family.pods[0]),
                false => format!(
                    "route add {} via {} mtu lock 1300",
                    family.allowed, family.router
                ),
            });
        }
        // The node then finishes whatever checksum it is asked to, as a NIC would.
        for device in [Lab::OUTSIDE, Lab::INSIDE[0]] {
            lab.node.run(&format!("ethtool -K {device} tx off"));
        }
        let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
        let lab = &gateway.lab;
        for family in FAMILIES {
            lab.from(family.allowed)
                .tcp(Gateway::at(family))
                .unwrap()
                .echo(&pattern(2 << 20, 2))
                .unwrap();
            let learned = match toward_pod {
                true => learned_mtu(&lab.client, family.public),
                false => learned_mtu(&lab.pods[0], family.gateways[0]),
            };
            assert_eq!(learned, "1300");
        }
        let counters = gateway.maps().counters("web");
        assert!(
            counters.dropped.too_big > 0 && counters.flows_total == 2,
            "{counters:?}"
        );
        for (packets, bytes) in [
            (counters.packets_in, counters.bytes_in),
            (counters.packets_out, counters.bytes_out),
        ] {
            assert!(bytes > 4 << 20 && bytes <= packets * 1500, "{counters:?}");
        }
        assert_eq!([&lab.client, &lab.pods[0]].map(checksum_errors), [0, 0]);
    }
}
