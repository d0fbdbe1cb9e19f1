//! A denied client gets nowhere, whatever happens to the Mapping.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use smartnat_tests::{
    App, Echo, FAMILIES, Gateway, Ip, Netns, Packet, Protocol, Tap, V4, V6, eventually,
    eventually_eq,
};

use crate::flows::{SILENCE, assert_fails};

/// Counts the packets that match, as the namespace's own stack gets them.
fn watch(netns: &Netns, matches: &str) {
    netns.nft(&format!("table inet watch {{ chain c {{ type filter hook prerouting priority 0; {matches} counter; }}; }}"));
}

fn watched(netns: &Netns) -> u64 {
    let rules = netns.run("nft list table inet watch");
    rules
        .split("packets ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn denied_packets() -> Vec<Ip> {
    let packet = |(family, protocol): (smartnat_tests::Addresses, _)| {
        Packet::first(protocol, (family.denied, 666), Gateway::at(family)).ip()
    };
    Gateway::kinds().map(packet).collect()
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_denied_client_sends_through_a_mappings_whole_life() {
    deny_during(100);
}

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn a_denied_client_sends_through_a_thousand_edits() {
    deny_during(1000);
}

/// Creates a Mapping, edits it this often with a restart halfway, and deletes it.
fn deny_during(edits: u32) {
    Gateway::each(&App::new("other").ports(9, 9), |gateway| {
        let (node, client) = (gateway.lab.node.clone(), gateway.lab.client.clone());
        gateway
            .lab
            .pods
            .iter()
            .for_each(|pod| watch(pod, "th dport 80"));
        let (tap, packets, stop) = (
            Tap::new(&gateway.lab),
            denied_packets(),
            AtomicBool::new(false),
        );
        thread::scope(|scope| {
            let _stop = StopOnDrop(&stop);
            scope.spawn(|| {
                let deadline = Instant::now() + Duration::from_secs(600);
                while !stop.load(Ordering::SeqCst) && Instant::now() < deadline {
                    packets.iter().for_each(|ip| tap.send(ip));
                    thread::sleep(Duration::from_micros(200));
                }
            });
            gateway.apply(&Gateway::web(&[0]).yaml());
            watch(&node, "th sport 666");
            watch(&client, "th dport 666");
            let maps = gateway.maps();
            for edit in 0..edits {
                let [.., high, low] = edit.to_be_bytes();
                let sources = [
                    format!("10.{high}.{low}.0/24"),
                    format!("2001:db8:f:{edit:x}::/64"),
                ];
                let app =
                    Gateway::web([&[0][..], &[1], &[0, 1], &[]][edit as usize % 4]).allow(sources);
                let before = maps.epoch();
                gateway.config().replace(&app.yaml());
                eventually("the edit is in the maps", || {
                    (maps.epoch() > before).then_some(()).ok_or(edit)
                });
                if edit == edits / 2 {
                    gateway.agent.restart();
                }
            }
            assert!(maps.counters("web").dropped.source_denied > 1000);
            assert_eq!([watched(&node), watched(&client)], [0, 0]);

            gateway.apply("");
            eventually("the host gets the packets again, and answers", || {
                let counts = [watched(&node), watched(&client)];
                (!counts.contains(&0)).then_some(()).ok_or(counts)
            });
        });
        assert_eq!(gateway.lab.pods.each_ref().map(watched), [0, 0]);

        // Positive control: each pod's counter does count an allowed client's packet.
        for (pod, netns) in gateway.lab.pods.iter().enumerate() {
            gateway.apply(&Gateway::web(&[pod]).yaml());
            for (before, family) in (0..).zip(FAMILIES) {
                let client = gateway.lab.from(family.allowed);
                client.ask(Protocol::Udp, Gateway::at(family)).unwrap();
                assert_eq!(watched(netns), before + 1);
            }
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn removing_a_prefix_stops_its_flows_in_both_directions() {
    let everyone = Gateway::web(&[0]).allow([
        V4.allowed_prefix,
        V6.allowed_prefix,
        &V4.denied.to_string(),
        &V6.denied.to_string(),
    ]);
    Gateway::each(&everyone, |gateway| {
        let lab = &gateway.lab;
        let talker = lab.pods[0].enter(|| std::net::UdpSocket::bind("[::]:81").unwrap());
        let with_talker = |app: App| app.port(Protocol::Udp, 8001, 81).yaml();
        gateway.apply(&with_talker(everyone.clone()));
        let flows = FAMILIES.map(|family| {
            let client = lab.from(family.denied);
            let (stream, datagrams) = (
                client.tcp(Gateway::at(family)).unwrap(),
                client.udp(Gateway::at(family)).unwrap(),
            );
            datagrams.echo(b"allowed").unwrap();
            let listener = client.udp((family.public, 8001)).unwrap().socket;
            listener.send(b"talk to me").unwrap();
            let (_, peer) = talker.recv_from(&mut [0; 16]).unwrap();
            talker.send_to(b"heard", peer).unwrap();
            listener.recv(&mut [0; 16]).unwrap();
            (
                stream,
                datagrams,
                listener,
                peer,
                lab.from(family.allowed).tcp(Gateway::at(family)).unwrap(),
            )
        });

        gateway.apply(&with_talker(Gateway::web(&[0])));
        let before = gateway.requests();
        for (stream, datagrams, listener, peer, other) in flows {
            let brief = Some(Duration::from_millis(200));
            stream.socket.set_read_timeout(brief).unwrap();
            datagrams.socket.set_read_timeout(brief).unwrap();
            listener.set_read_timeout(brief).unwrap();
            talker.send_to(b"unheard", peer).unwrap();
            assert_fails(listener.recv(&mut [0; 16]), SILENCE);
            assert_fails(stream.echo(b"revoked"), SILENCE);
            assert_fails(datagrams.echo(b"revoked"), SILENCE);
            other.echo(b"still allowed").unwrap();
        }
        assert_eq!(gateway.requests(), before);
        assert!(gateway.maps().counters("web").dropped.source_denied >= 4);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn vlan_tags_and_group_macs_hide_no_source() {
    let tagged = |frame: &[u8], vlans: &[u8]| -> Vec<u8> {
        let tags: Vec<u8> = vlans
            .iter()
            .flat_map(|&vlan| [0x81, 0x00, 0x20, vlan])
            .collect();
        [&frame[..12], &tags, &frame[12..]].concat()
    };
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let host = Echo::start(&gateway.lab.node, "host", Gateway::PUBLIC);
        let tap = Tap::new(&gateway.lab);
        watch(&gateway.lab.pods[0], "th dport 80");
        // The stack takes these three as untagged frames for itself.
        let accepted = |frame: Vec<u8>| {
            [
                tagged(&frame, &[0]),
                tagged(&frame, &[0, 0]),
                [&[0xff; 6], &frame[6..]].concat(),
            ]
        };
        for frame in denied_packets().iter().map(|ip| tap.frame(ip)) {
            for vlans in [&[5][..], &[0, 5], &[5, 0], &[0; 9]] {
                tap.send_frame(&tagged(&frame, vlans));
            }
            accepted(frame)
                .iter()
                .for_each(|frame| tap.send_frame(frame));
        }
        eventually_eq("the denied packets", 12, || {
            gateway.maps().counters("web").dropped.source_denied
        });
        assert_eq!(watched(&gateway.lab.pods[0]), 0);

        for family in FAMILIES {
            let socket = gateway
                .lab
                .from(family.allowed)
                .udp(Gateway::at(family))
                .unwrap()
                .socket;
            let packet = Packet::first(
                Protocol::Udp,
                socket.local_addr().unwrap(),
                Gateway::at(family),
            );
            for frame in accepted(tap.frame(&packet.ip())) {
                tap.send_frame(&frame);
                assert_eq!(socket.recv(&mut [0; 16]).unwrap(), packet.payload.len());
            }
        }
        assert_eq!(watched(&gateway.lab.pods[0]), 6);
        assert_eq!(host.peers(), []);
    });
}
