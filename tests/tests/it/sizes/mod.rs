//! Packets of every size over links of several, and the ICMP that goes with them.

mod fragments;
mod mtu;
mod wireguard;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use smartnat_tests::{FAMILIES, Gateway, Lab, Mode, Netns, Protocol};
use socket2::{Domain, SockRef, Socket, Type};

use crate::flows::{REFUSED, assert_fails};

fn pattern(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The sum of every count of bad checksums that this namespace keeps.
fn checksum_errors(netns: &Netns) -> u64 {
    let counts = netns.run("nstat -asz");
    let lines = counts
        .lines()
        .filter(|line| line.contains("CsumErrors") || line.contains("InHdrErrors"));
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
        })
        .sum()
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn checksums_are_right_with_and_without_offloads() {
    // Which ends leave checksums unfinished. Without that, the node finishes them and ends verify.
    for (ends_offload, node_offloads) in [(true, true), (true, false), (false, false)] {
        let lab = Lab::new(Mode::Auto);
        let switch = |on: bool| if on { "on" } else { "off" };
        for netns in [&lab.client, &lab.pods[0]] {
            netns.run(&format!(
                "ethtool -K eth0 tx {} rx {}",
                switch(ends_offload),
                switch(node_offloads)
            ));
        }
        for device in [Lab::OUTSIDE, Lab::INSIDE[0]] {
            lab.node
                .run(&format!("ethtool -K {device} tx {}", switch(node_offloads)));
        }
        let gateway = Gateway::start(lab, &Gateway::web(&[0]).ports(8001, 81), &[]);
        for family in FAMILIES {
            let client = gateway.lab.from(family.allowed);
            client
                .tcp(Gateway::at(family))
                .unwrap()
                .echo(&pattern(1 << 20, 1))
                .unwrap();
            let datagrams = client.udp(Gateway::at(family)).unwrap();
            [0, 1, 1000, 5000]
                .into_iter()
                .for_each(|size| datagrams.echo(&pattern(size, 2)).unwrap());
            // The pod refuses port 81 itself, and smartnat answers for a Mapping without pods.
            Protocol::ALL.into_iter().for_each(|protocol| {
                assert_fails(client.ask(protocol, (family.public, 8001)), REFUSED)
            });
        }
        gateway.apply(&Gateway::web(&[]).yaml());
        for (family, protocol) in Gateway::kinds() {
            assert_fails(
                gateway
                    .lab
                    .ask(protocol, family.allowed, Gateway::at(family)),
                REFUSED,
            );
        }
        assert_eq!(
            [&gateway.lab.client, &gateway.lab.pods[0]].map(checksum_errors),
            [0, 0]
        );
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn traceroute_closed_ports_and_ping_work() {
    Gateway::each(&Gateway::web(&[0]).ports(8001, 81), |gateway| {
        for family in FAMILIES {
            let is_ipv4 = family.public.is_ipv4();
            let (domain, protocol) = match is_ipv4 {
                true => (Domain::IPV4, socket2::Protocol::ICMPV4),
                false => (Domain::IPV6, socket2::Protocol::ICMPV6),
            };
            let raw = gateway
                .lab
                .client
                .enter(|| Socket::new(domain, Type::RAW, Some(protocol)))
                .unwrap();
            raw.bind(&SocketAddr::from((family.allowed, 0)).into())
                .unwrap();
            raw.set_read_timeout(Some(smartnat_tests::scaled(Duration::from_secs(5))))
                .unwrap();
            let raw = std::net::UdpSocket::from(raw);
            let expect = |kinds: [u8; 2]| loop {
                let mut message = [0; 1500];
                let (_, sender) = raw.recv_from(&mut message).unwrap();
                if sender.ip() == family.public
                    && message[if is_ipv4 { 20 } else { 0 }] == kinds[usize::from(!is_ipv4)]
                {
                    break;
                }
            };

            let client = gateway.lab.from(family.allowed);
            let probe = client.udp(Gateway::at(family)).unwrap().socket;
            match is_ipv4 {
                true => probe.set_ttl(1),
                false => SockRef::from(&probe).set_unicast_hops_v6(1),
            }
            .unwrap();
            probe.send(b"first hop").unwrap();
            expect([11, 3]);

            assert_fails(
                client.ask(Protocol::Udp, (family.public, 8001)),
                &[ErrorKind::ConnectionRefused],
            );
            expect([3, 1]);

            let echo = if is_ipv4 {
                [8, 0, 0xf7, 0xff, 0, 0, 0, 0]
            } else {
                [128, 0, 0, 0, 0, 0, 0, 0]
            };
            raw.send_to(&echo, (family.public, 0)).unwrap();
            expect([0, 129]);
        }
        assert_eq!(gateway.requests(), [0, 0]);
    });
}
