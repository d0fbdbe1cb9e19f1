//! Pods come, drain and go.

use smartnat_common::maps;
use smartnat_tests::{App, FAMILIES, Gateway, Lab, Mode, Protocol, V4, V6, eventually_eq};

use super::{REFUSED, RESET, assert_fails};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn udp_follows_a_replaced_pod_and_other_flows_stay() {
    Gateway::each(&Gateway::web(&[0, 1]), |gateway| {
        let open = |family: smartnat_tests::Addresses| {
            gateway
                .lab
                .from(family.allowed)
                .udp(Gateway::at(family))
                .unwrap()
        };
        let sockets: Vec<_> = FAMILIES.into_iter().cycle().take(60).map(open).collect();
        // Each socket's pod, and the source address that this pod saw.
        let survey = || -> Vec<_> {
            let ask = |socket: &smartnat_tests::Datagrams| {
                let pod = usize::from(socket.ask().unwrap() == "b");
                (pod, gateway.servers[pod].peers().pop().unwrap())
            };
            sockets.iter().map(ask).collect()
        };
        let before = survey();
        assert!(before.iter().any(|(pod, _)| *pod == 0));

        gateway.apply(&Gateway::web(&[1]).yaml());
        let after = survey();
        for (before, after) in before.iter().zip(&after) {
            assert!(
                after.0 == 1 && (before.0 == 0 || before == after),
                "{before:?} became {after:?}"
            );
        }
        gateway.apply(&Gateway::web(&[0, 1]).yaml());
        assert_eq!(survey(), after);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_client_that_was_early_is_served_and_an_empty_service_refuses() {
    Gateway::each(&App::new("other").ports(9, 9), |gateway| {
        let clients =
            FAMILIES.map(|family| (gateway.lab.from(family.allowed), Gateway::at(family)));
        let sockets = clients
            .each_ref()
            .map(|(client, at)| client.udp(*at).unwrap());
        sockets
            .iter()
            .for_each(|socket| assert_fails(socket.ask(), REFUSED));
        for pods in [&[0][..], &[], &[1]] {
            gateway.apply(&Gateway::web(pods).yaml());
            for (socket, (client, at)) in sockets.iter().zip(&clients) {
                for answer in [socket.ask(), client.ask(Protocol::Tcp, *at)] {
                    match pods.first() {
                        Some(&pod) => assert_eq!(answer.unwrap(), Lab::POD_NAMES[pod]),
                        None => assert_fails(answer, REFUSED),
                    }
                }
            }
        }
        assert_eq!(gateway.maps().counters("web").dropped.no_backend, 4);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_terminating_pod_drains_and_a_vanished_one_resets() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let clients =
            FAMILIES.map(|family| (gateway.lab.from(family.allowed), Gateway::at(family)));
        let streams = clients
            .each_ref()
            .map(|(client, at)| client.tcp(*at).unwrap());
        let sockets = clients
            .each_ref()
            .map(|(client, at)| client.udp(*at).unwrap());
        sockets
            .iter()
            .for_each(|socket| assert_eq!(socket.ask().unwrap(), "a"));

        gateway.apply(
            &Gateway::web(&[1])
                .terminating([V4.pods[0], V6.pods[0]])
                .yaml(),
        );
        streams
            .iter()
            .for_each(|stream| stream.echo(b"still here").unwrap());
        sockets
            .iter()
            .for_each(|socket| assert_eq!(socket.ask().unwrap(), "a"));
        for ((client, at), protocol) in clients.iter().cycle().zip(Protocol::ALL.repeat(10)) {
            assert_eq!(client.ask(protocol, *at).unwrap(), "b");
        }

        // The old address now belongs to another Service, whose pod would count any packet.
        gateway.lab.pods[0].nft("table inet t { chain c { type filter hook input priority 0; th dport 80 counter drop; }; }");
        let heir = App::new("heir")
            .ports(9000, Gateway::POD)
            .pods([V4.pods[0], V6.pods[0]]);
        gateway.apply(&(Gateway::web(&[1]).yaml() + &heir.yaml()));
        streams
            .iter()
            .for_each(|stream| assert_fails(stream.echo(b"anyone?"), RESET));
        sockets
            .iter()
            .for_each(|socket| assert_eq!(socket.ask().unwrap(), "b"));
        let ruleset = gateway.lab.pods[0].run("nft list ruleset");
        assert!(ruleset.contains("packets 0 "), "{ruleset}");
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn idle_flows_of_a_removed_mapping_are_collected_and_its_entries_freed() {
    let gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0, 1]), &[]);
    let _streams = FAMILIES.map(|family| {
        gateway
            .lab
            .from(family.allowed)
            .tcp(Gateway::at(family))
            .unwrap()
    });
    assert_eq!(gateway.maps().flows(), 2);
    gateway.config().replace("");
    eventually_eq("the number of flows", 0, || gateway.maps().flows());
    for map in [
        maps::FRONTENDS.name(),
        maps::SOURCES.name(),
        maps::BACKENDS.name(),
        maps::MEMBERS.name(),
        maps::SLOT_PAGES.name(),
        maps::NAMES.name(),
    ] {
        eventually_eq(map, 0, || gateway.maps().count(map));
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_object_that_does_not_fit_names_the_flag_and_disturbs_no_other() {
    let flags = [
        ("--max-frontends", "12"),
        ("--max-backends", "8"),
        ("--max-prefixes", "4"),
    ];
    let gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &flags);
    let stream = gateway.lab.from(V4.allowed).tcp(Gateway::at(V4)).unwrap();
    let big = App::new("big")
        .ports(9000, Gateway::POD)
        .pods([V4.pods[0], V6.pods[0]]);
    let crowd = (1..=9).map(|host| std::net::Ipv4Addr::new(10, 244, 1, host + 4).into());
    let cases = [
        (
            "--max-frontends",
            big.clone().ports(9001, 80).ports(9002, 80),
        ),
        (
            "--max-backends",
            big.clone().pods(crowd.chain([V6.pods[0]])),
        ),
        (
            "--max-prefixes",
            big.clone()
                .allow([V4.allowed_prefix, "10.0.0.0/8", "172.16.0.0/12"]),
        ),
    ];
    for (flag, app) in cases {
        gateway.apply(&(Gateway::web(&[0]).yaml() + &app.yaml()));
        let ready = gateway.agent.status_of("big")["conditions"][0].take();
        assert_eq!(ready["reason"], "CapacityExceeded", "{ready}");
        assert!(ready["message"].as_str().unwrap().contains(flag), "{ready}");
        let before = gateway.requests();
        for (family, protocol) in Gateway::kinds() {
            let client = gateway
                .lab
                .from(family.allowed)
                .timeout(std::time::Duration::from_millis(100));
            assert!(client.ask(protocol, (family.public, 9000)).is_err());
        }
        assert_eq!(gateway.requests(), before);
        stream.echo(b"unharmed").unwrap();
    }
    gateway.apply(&(Gateway::web(&[0]).yaml() + &big.yaml()));
    assert_eq!(
        gateway
            .lab
            .ask(Protocol::Tcp, V4.allowed, (V4.public, 9000))
            .unwrap(),
        "a"
    );
}
