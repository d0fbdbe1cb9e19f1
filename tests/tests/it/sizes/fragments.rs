//! Datagrams that do not fit one packet.

use std::net::{IpAddr, UdpSocket};

use smartnat_tests::{
    Addresses, Client, Echo, FAMILIES, Gateway, Ip, Lab, Mode, Packet, Protocol, Tap,
};

use super::pattern;

fn fragments_from(socket: &UdpSocket, payload: &[u8], id: u32) -> Vec<Ip> {
    let packet = Packet::first(
        Protocol::Udp,
        socket.local_addr().unwrap(),
        socket.peer_addr().unwrap(),
    );
    packet.carrying(payload).ip().fragments(1400, id)
}

#[track_caller]
fn assert_receives(socket: &UdpSocket, payload: &[u8]) {
    let mut reply = vec![0; 1 << 16];
    let length = socket.recv(&mut reply).unwrap();
    assert!(
        reply[..length] == *payload,
        "{length} bytes for {}",
        payload.len()
    );
}

/// Another allowed address of the client.
fn neighbour(lab: &Lab, family: Addresses, number: u8) -> Client {
    let (address, bits): (IpAddr, _) = match family.public.is_ipv4() {
        true => ([198, 51, 100, 100 + number].into(), 32),
        false => ([0x2001, 0xdb8, 0xa, 0, 0, 0, 1, number.into()].into(), 128),
    };
    lab.client.add_address(Lab::PEER, address, bits);
    lab.from(address)
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn datagrams_of_every_size_come_back_whole() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let host = Echo::start(&gateway.lab.node, "host", 9999);
        for family in FAMILIES {
            let client = gateway.lab.from(family.allowed);
            let datagrams = client.udp(Gateway::at(family)).unwrap();
            for size in (1400..1520)
                .chain(2880..2980)
                .chain((3000..65_507).step_by(1777))
                .chain([65_507])
            {
                datagrams
                    .echo(&pattern(size, size as u64))
                    .unwrap_or_else(|error| panic!("{size}: {error}"));
            }

            // The host's own fragments are left alone, in any order.
            let socket = client.udp((family.public, 9999)).unwrap().socket;
            let payload = pattern(5000, 0);
            let tap = Tap::new(&gateway.lab);
            fragments_from(&socket, &payload, 1)
                .iter()
                .rev()
                .for_each(|ip| tap.send(ip));
            smartnat_tests::eventually("the host has it", || {
                host.peers()
                    .contains(&socket.local_addr().unwrap())
                    .then_some(())
                    .ok_or(())
            });
        }
        assert_eq!(gateway.maps().counters("web").dropped, Default::default());
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn fragments_in_any_order_from_many_clients_never_mix() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        // The programs hold early fragments themselves.
        gateway.agent.kill();
        let (tap, mut rng) = (Tap::new(&gateway.lab), fastrand::Rng::with_seed(21));
        for family in FAMILIES {
            let clients = (0..8).map(|number| neighbour(&gateway.lab, family, number));
            let sockets: Vec<_> = clients
                .map(|client| client.udp(Gateway::at(family)).unwrap())
                .collect();
            sockets
                .iter()
                .for_each(|socket| socket.echo(b"neighbours are known").unwrap());
            for id in 0..40 {
                // They all use one identification and one length, so only their bytes differ.
                let payloads: Vec<_> = (0..8)
                    .map(|number| pattern(3000 + 100 * id as usize, u64::from(id * 8 + number)))
                    .collect();
                let of = |(socket, payload): (&smartnat_tests::Datagrams, &Vec<u8>)| {
                    fragments_from(&socket.socket, payload, id)
                };
                let mut all: Vec<_> = sockets.iter().zip(&payloads).flat_map(of).collect();
                rng.shuffle(&mut all);
                all.iter().for_each(|ip| tap.send(ip));
                sockets
                    .iter()
                    .zip(&payloads)
                    .for_each(|(socket, payload)| assert_receives(&socket.socket, payload));
            }
            let largest = pattern(65_507, 1);
            fragments_from(&sockets[0].socket, &largest, 99)
                .iter()
                .rev()
                .for_each(|ip| tap.send(ip));
            assert_receives(&sockets[0].socket, &largest);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_flood_of_fragments_harms_no_other_flow() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let tap = Tap::new(&gateway.lab);
        for family in FAMILIES {
            let client = gateway.lab.from(family.allowed);
            let (stream, datagrams) = (
                client.tcp(Gateway::at(family)).unwrap(),
                client.udp(Gateway::at(family)).unwrap(),
            );
            let junk = Packet::first(Protocol::Udp, (family.denied, 666), Gateway::at(family))
                .carrying(&[0; 100])
                .ip();
            for round in 0..400 {
                // Fragments without a first, and firsts without the rest.
                (0..100)
                    .for_each(|n| tap.send(&junk.fragments(64, round * 100 + n)[n as usize % 2]));
                stream.echo(b"unharmed").unwrap();
                datagrams.echo(&pattern(4000, round.into())).unwrap();
                let payload = pattern(3000, round.into());
                fragments_from(&datagrams.socket, &payload, 0x8000_0000 | round)
                    .iter()
                    .rev()
                    .for_each(|ip| tap.send(ip));
                assert_receives(&datagrams.socket, &payload);
            }
        }
        assert_eq!(gateway.maps().counters("web").flows_total, 4);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn ipv4_that_may_be_split_is_split_for_a_smaller_link() {
    for (mode, node_offloads) in [(Mode::Xdp, false), (Mode::Auto, true), (Mode::Auto, false)] {
        let lab = Lab::new(mode);
        lab.node.ip("link set pod0 mtu 1300");
        lab.pods[0].ip("link set eth0 mtu 1300");
        lab.client.sysctl("net.ipv4.ip_no_pmtu_disc", "1");
        if !node_offloads {
            lab.node.run("ethtool -K pod0 tx off");
        }
        let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
        let family = FAMILIES[0];
        let datagrams = gateway
            .lab
            .from(family.allowed)
            .udp(Gateway::at(family))
            .unwrap();
        for size in (1265..1285).chain(1465..1480).chain([9000, 65_507]) {
            datagrams
                .echo(&pattern(size, 3))
                .unwrap_or_else(|error| panic!("{size}: {error}"));
        }
        assert_eq!(gateway.maps().counters("web").dropped, Default::default());
    }
}
