//! Bad networks, idle clients, and the node's own sockets.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use smartnat_tests::tcp::RST;
use smartnat_tests::{Client, FAMILIES, Gateway, Lab, Netns, Packet, Protocol, Tap, eventually};

use super::{RESET, assert_fails};

/// Loses, repeats and delays one packet in a thousand or so.
fn impair(netns: &Netns) {
    netns.ip("link add slow0 up type veth peer name slow1\nlink set slow1 up");
    netns.run("tc qdisc add dev slow0 root tbf rate 200mbit burst 3000 limit 300000");
    netns.nft(
        r#"table netdev impair {
            chain in { type filter hook ingress device eth0 priority 0;
                ip saddr 10.244.1.5 counter comment "leak"
                ip6 saddr fd00:244:1::5 counter comment "leak"
                meta l4proto tcp numgen random mod 2000 0 counter drop
            }
            chain out { type filter hook egress device eth0 priority 0;
                meta l4proto tcp numgen random mod 1000 0 counter dup to slow0
                meta l4proto tcp numgen random mod 1000 0 counter fwd to slow0
            }
            chain back { type filter hook ingress device slow1 priority 0; meta l4proto tcp counter fwd to eth0; }
        }"#,
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_gigabyte_survives_a_bad_network_a_forged_reset_and_a_half_close() {
    const BLOCK: usize = 1 << 20;
    // There and back, for each family.
    const BLOCKS: u32 = 256;
    let mut block: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(BLOCK)
        .collect();
    block[..4].fill(0);
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let lab = &gateway.lab;
        impair(&lab.client);
        impair(&lab.pods[0]);
        let tap = Tap::new(lab);
        for family in FAMILIES {
            let client = lab.from(family.allowed).timeout(Duration::from_secs(30));
            let socket = &client.tcp(Gateway::at(family)).unwrap().socket;
            let forged = Packet::first(
                Protocol::Tcp,
                socket.local_addr().unwrap(),
                Gateway::at(family),
            );
            thread::scope(|scope| {
                scope.spawn(|| {
                    let mut socket = socket;
                    for number in 0..BLOCKS {
                        socket.write_all(&number.to_be_bytes()).unwrap();
                        socket.write_all(&block[4..]).unwrap();
                        tap.send(&forged.segment(RST, number << 24, 0).ip());
                    }
                    socket.shutdown(Shutdown::Write).unwrap();
                });
                let (mut socket, mut echoed) = (socket, vec![0; BLOCK]);
                for number in 0..BLOCKS {
                    socket.read_exact(&mut echoed).unwrap();
                    assert!(
                        echoed[..4] == number.to_be_bytes() && echoed[4..] == block[4..],
                        "block {number}"
                    );
                }
                assert_eq!(socket.read(&mut echoed).unwrap(), 0);
            });
        }
        for rule in lab
            .client
            .run("nft list ruleset")
            .lines()
            .filter(|rule| rule.contains("counter"))
        {
            assert_eq!(rule.contains("packets 0 "), rule.contains("leak"), "{rule}");
        }
        assert_eq!(gateway.maps().counters("web").flows_total, 2);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_flow_lives_as_long_as_its_timeout_says() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let app = Gateway::web(&[0]).spec("timeouts", json!({"tcp": "2s", "udp": "2s"}));
    Gateway::each(&app, |gateway| {
        // With no agent to collect expired flows, the programs alone must notice.
        gateway.agent.kill();
        gateway.lab.pods[0].nft(
            "table inet t { chain c { type filter hook output priority 0; udp sport 80 drop; }; }",
        );
        let clients =
            FAMILIES.map(|family| (gateway.lab.from(family.allowed), Gateway::at(family)));
        let streams = eventually("the test has slept for less than the timeout", || {
            let mut last = Instant::now();
            let streams = clients
                .each_ref()
                .map(|(client, at)| client.tcp(*at).unwrap());
            let one_way = clients
                .each_ref()
                .map(|(client, at)| client.udp(*at).unwrap().socket);
            let before = gateway.maps().counters("web").flows_total;
            for pause in [0, 3, 3] {
                thread::sleep(TIMEOUT * pause / 4);
                let began = Instant::now();
                let echoes = streams.each_ref().map(|stream| stream.echo(b"awake"));
                one_way
                    .iter()
                    .for_each(|socket| assert!(socket.send(b"log line").is_ok()));
                if std::mem::replace(&mut last, began).elapsed() > TIMEOUT * 19 / 20 {
                    return Err("it overslept");
                }
                echoes.into_iter().for_each(Result::unwrap);
            }
            assert_eq!(
                gateway.maps().counters("web").flows_total - before,
                2,
                "each UDP flow kept its port"
            );
            Ok(streams)
        });
        // The last acknowledgement may be delayed.
        thread::sleep(TIMEOUT + Duration::from_millis(700));
        streams
            .iter()
            .for_each(|stream| assert_fails(stream.echo(b"late"), RESET));
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_nodes_own_sockets_to_a_pod_share_no_port_with_flows() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let Lab { node, .. } = &gateway.lab;
        for family in FAMILIES {
            let ways = [
                (gateway.lab.from(family.allowed), Gateway::at(family)),
                (
                    Client::new(node, family.gateways[0]),
                    (family.pods[0], Gateway::POD).into(),
                ),
            ];
            let open = |(client, at): &(Client, _)| client.udp(*at).unwrap();
            let sockets: Vec<_> = ways.iter().cycle().take(2000).map(open).collect();
            for (number, socket) in sockets.iter().chain(&sockets).enumerate() {
                socket.echo(&number.to_be_bytes()).unwrap();
            }
        }
        let peers: std::collections::HashSet<_> = gateway.servers[0].peers().into_iter().collect();
        assert_eq!(peers.len(), 4000);
    });
}
