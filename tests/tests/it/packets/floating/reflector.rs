//! The peers' liveness probes.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use smartnat_common::maps;
use smartnat_dataplane::floating::Reflectors;
use smartnat_tests::Protocol::Udp;
use smartnat_tests::{Addresses, FAMILIES, Fate, Packet, Rig, Side, Tunnel, eventually, scaled};

use super::{Node, link_bits};

const PORT: u16 = 7950;
const PROBE: &[u8] = b"snatping, and a nonce of 24 more";
const ANSWER: &[u8] = b"snatpong, and a nonce of 24 more";

/// From the client to the node.
pub fn add_tunnel(rig: &Rig) -> Tunnel {
    let tunnel = Tunnel::new([&rig.lab.client, &rig.lab.node], 1400);
    for family in FAMILIES {
        for (netns, end) in [&rig.lab.client, &rig.lab.node]
            .into_iter()
            .zip(ends(family))
        {
            netns.add_address(Tunnel::DEVICE, end, link_bits(family));
        }
    }
    let held = rig.maps().get(maps::ADDRESSES);
    eventually("the agent knows the tunnel's addresses", || {
        (FAMILIES.iter()).try_for_each(|&it| held.get(&ends(it)[1].into(), 0).map(drop))
    });
    tunnel
}

pub fn only_a_peers_probes_are_reflected(node: &Node, family: Addresses) {
    let rig = node.rig;
    let probe = |from, to, port| Packet::first(Udp, (from, 50_000), (to, port)).carrying(PROBE);
    let genuine = probe(family.router, family.node, PORT).with_ttl(3);
    set_peers(rig, [family.router]);
    let answer = genuine.reversed().carrying(ANSWER).ip();
    let fate = rig.run(Side::Client, &genuine.ip());
    assert_eq!(fate, Fate::Sent(Side::Client, answer));
    for other in [
        probe(family.allowed, family.node, PORT),
        probe(family.router, family.pods[1], PORT),
        probe(family.router, family.node, PORT + 1),
        genuine.carrying(ANSWER),
        genuine.carrying(&PROBE[..31]),
        genuine.carrying(&[PROBE, b"!"].concat()),
    ] {
        assert_eq!(
            rig.run(Side::Client, &other.ip()),
            Fate::Passed,
            "{other:?}"
        );
    }
    set_peers(rig, [family.allowed]);
    assert_eq!(rig.run(Side::Client, &genuine.ip()), Fate::Passed);
}

pub fn probes_return_over_real_links(node: &Node, family: Addresses) {
    for [peer, own] in [[family.router, family.node], ends(family)] {
        set_peers(node.rig, [peer]);
        let socket = node.rig.lab.client.enter(|| UdpSocket::bind((peer, 0)));
        let (socket, mut answer) = (socket.unwrap(), [0; 64]);
        let patience = scaled(Duration::from_secs(10));
        socket.set_read_timeout(Some(patience)).unwrap();
        socket.connect((own, PORT)).unwrap();
        socket.send(PROBE).unwrap();
        let length = socket.recv(&mut answer).unwrap();
        assert_eq!(&answer[..length], ANSWER, "from {own}");
    }
}

fn set_peers(rig: &Rig, peers: [IpAddr; 1]) {
    let mut reflectors = Reflectors::open(&rig.agent.pin_dir()).unwrap();
    reflectors.set_peers(PORT, &BTreeSet::from(peers)).unwrap();
}

/// The client's end of the tunnel, and the node's.
fn ends(family: Addresses) -> [IpAddr; 2] {
    [2, 1].map(|host| match family.public.is_ipv4() {
        true => [100, 64, 0, host].into(),
        false => [0xfd00, 0x64, 0, 0, 0, 0, 0, host.into()].into(),
    })
}
