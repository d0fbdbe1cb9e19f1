//! Real sockets through a Mapping from a file, while its pods and its clients change.

mod backends;
mod endurance;

use std::io::{self, ErrorKind};

use smartnat_common::maps;
use smartnat_tests::{Echo, FAMILIES, Gateway, Lab, Mode, Protocol};

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: io::Result<T>, kinds: &[ErrorKind]) {
    assert!(
        outcome
            .as_ref()
            .is_err_and(|error| kinds.contains(&error.kind())),
        "{outcome:?}"
    );
}

pub const RESET: &[ErrorKind] = &[ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
pub const REFUSED: &[ErrorKind] = &[ErrorKind::ConnectionRefused];
pub const SILENCE: &[ErrorKind] = &[ErrorKind::WouldBlock, ErrorKind::TimedOut];

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_mapping_carries_traffic_in_the_hook_that_was_asked_for() {
    for mode in [Mode::Xdp, Mode::Tc, Mode::Auto] {
        let gateway = Gateway::start(Lab::new(mode), &Gateway::web(&[0, 1]), &[]);
        let host = Echo::start(&gateway.lab.node, "host", Gateway::PUBLIC);
        for family in FAMILIES {
            let (client, at) = (gateway.lab.from(family.allowed), Gateway::at(family));
            client.tcp(at).unwrap().echo(&vec![7; 4 << 20]).unwrap();
            let datagrams = client.udp(at).unwrap();
            (0..500).for_each(|n: u32| datagrams.echo(&n.to_be_bytes()).unwrap());
            for protocol in Protocol::ALL {
                let pods: Vec<_> = (0..40).map(|_| client.ask(protocol, at).unwrap()).collect();
                assert!(
                    Lab::POD_NAMES
                        .iter()
                        .all(|name| pods.iter().any(|pod| pod == name))
                );
                let before = gateway.requests();
                assert!(gateway.lab.from(family.denied).is_ignored(protocol, at));
                assert_eq!(gateway.requests(), before);
            }
        }
        assert_eq!(host.peers(), []);

        let status = gateway.agent.status_of("web");
        let count = |name: &str| status["counters"][name].as_u64().unwrap();
        let (xdp, tc) = (count("packetsXdp"), count("packetsTc"));
        assert_eq!(xdp + tc, count("packetsIn") + count("packetsOut"));
        assert!(count("bytesIn") > 8 << 20 && count("bytesOut") > 8 << 20);
        assert!(
            status["counters"]["dropped"]["SourceDenied"]
                .as_u64()
                .unwrap()
                >= 4
        );
        let hook = if mode == Mode::Xdp { "xdp" } else { "tc" };
        assert!(
            if hook == "xdp" {
                xdp > 99 * tc
            } else {
                xdp == 0
            },
            "{status}"
        );
        assert_eq!(status["nodes"][0]["interfaces"][0]["mode"], hook);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_programs_log_drops_only_when_asked() {
    let mut gateway = Gateway::start(Lab::new(Mode::Xdp), &Gateway::web(&[0]), &[]);
    let size = |gateway: &Gateway| {
        aya::programs::ProgramInfo::from_pin(gateway.agent.pin(maps::program::XDP))
            .unwrap()
            .size_jitted()
    };
    let quiet = size(&gateway);
    gateway.agent = gateway
        .agent
        .env("SMARTNAT_LOG", "smartnat_ebpf=debug")
        .start();
    assert!(
        size(&gateway) > quiet,
        "the log's code is in the program only now"
    );
    let family = FAMILIES[0];
    assert!(
        gateway
            .lab
            .from(family.denied)
            .source_port(4321)
            .is_ignored(Protocol::Udp, Gateway::at(family))
    );
    smartnat_tests::eventually("the drop is logged", || {
        let log = gateway.agent.log();
        log.contains("port 4321 to 8000").then_some(()).ok_or(log)
    });
}
