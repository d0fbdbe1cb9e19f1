//! `flows`, `top` and the recent drops.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use smartnat_tests::{
    Config, Gateway, Lab, Mode, Packet, Protocol, Tap, V4, V6, eventually, eventually_eq,
};

use super::{outcome, parsed, pools, text};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn flows_are_listed_as_both_ends_see_them_and_only_the_chosen_are_ended() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let (agent, lab) = (&gateway.agent, &gateway.lab);
        assert_eq!(text(agent, "flows"), (0, "No flows.\n".into()));
        let streams =
            [V4, V6].map(|family| lab.from(family.allowed).tcp(Gateway::at(family)).unwrap());
        let datagrams = lab.from(V4.allowed).udp(Gateway::at(V4)).unwrap();
        datagrams.echo(b"one").unwrap();
        let peers = gateway.servers[0].peers();
        for ((family, stream), peer) in [V4, V6].into_iter().zip(&streams).zip(peers) {
            let (_, mut listed) = parsed(
                agent,
                &format!("flows --protocol tcp --to {}", family.public),
            );
            let left = listed["flows"][0]["expiresInSeconds"].take();
            assert!((3600..=7441).contains(&left.as_u64().unwrap()));
            let flow = json!({
                "object": "Mapping/default/web",
                "protocol": "tcp",
                "client": stream.socket.local_addr().unwrap(),
                "public": Gateway::at(family),
                "sourceNat": peer,
                "pod": SocketAddr::new(family.pods[0], Gateway::POD),
                "egress": false,
                "replica": false,
                "state": "open",
                "expiresInSeconds": null,
            });
            assert_eq!(listed, json!({"flows": [flow], "total": 1}));
        }
        assert!(text(agent, "flows").1.ends_with("3 flows.\n"));
        assert!(text(agent, "flows --limit 1").1.contains("1 of 3 flows"));
        for (filter, total) in [
            ("--from 198.51.100.0/24", 2),
            ("--from 192.0.2.0/24", 0),
            ("--port 8000", 3),
            ("--port 80", 0),
            ("--pod fd00:244::/32", 1),
            ("--object default/web", 3),
            ("--object node", 0),
        ] {
            assert_eq!(
                parsed(agent, &format!("flows {filter}")).1["total"],
                total,
                "{filter}"
            );
        }
        assert_eq!(outcome(agent, "flows --object eb").0, 1);
        assert_eq!(outcome(agent, "flows --kill").0, 2);
        assert_eq!(
            text(agent, "flows --kill --port 1"),
            (1, "Ended 0 flows.\n".into())
        );

        let (code, ended) = parsed(agent, "flows --kill --protocol tcp --from 198.51.100.7");
        assert_eq!((code, ended), (0, json!({"killed": 1})));
        assert_eq!(
            streams[0].echo(b"ended").unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
        streams[1].echo(b"spared").unwrap();
        assert_eq!(gateway.maps().check_flows(), 2);
        assert_eq!(
            text(agent, "flows --kill --object web"),
            (0, "Ended 2 flows.\n".into())
        );
        assert_eq!(gateway.maps().check_flows(), 0);
        assert_eq!(agent.status_of("web")["counters"]["flowsActive"], 0);
        datagrams.echo(b"a new flow").unwrap();
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn top_shows_traffic_and_drops_also_those_of_no_object() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(Gateway::POD);
    let config = Config::new(&(Gateway::web(&[0]).yaml() + &pools()));
    let agent = lab
        .agent()
        .config(&config)
        .flag("--max-flows", "1024")
        .start();
    let client = |from, to: IpAddr| lab.from(from).udp((to, Gateway::PUBLIC)).unwrap();
    let served = client(V4.allowed, V4.public);
    let dropped = [
        client(V4.denied, V4.public),
        client(V4.allowed, V4.other_public),
    ];
    let is_done = AtomicBool::new(false);
    let (sample, screen) = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..60_000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                served.echo(&[0; 972]).unwrap();
                dropped
                    .iter()
                    .for_each(|flow| assert_eq!(flow.socket.send(b"x").unwrap(), 1));
                thread::sleep(Duration::from_millis(2));
            }
        });
        let sample = eventually("a sample has traffic", || {
            let (_, sample) = parsed(&agent, "top");
            let is_busy = sample["objects"][1]["dropped"] != json!({})
                && sample["objects"][0]["packetsOut"] != 0.0;
            if is_busy { Ok(sample) } else { Err(sample) }
        });
        let screen = text(&agent, "top").1;
        is_done.store(true, Ordering::SeqCst);
        (sample, screen)
    });

    let (web, node) = (&sample["objects"][0], &sample["objects"][1]);
    assert_eq!(
        [&web["object"], &node["object"]],
        ["Mapping/default/web", "Node"]
    );
    assert_eq!(web["flowsActive"], 1);
    let rate = |value: &Value| value.as_f64().unwrap();
    let bits_in_a_packet = rate(&web["bitsIn"]) / rate(&web["packetsIn"]);
    assert!((4000.0..=16_000.0).contains(&bits_in_a_packet), "{web}");
    assert!(
        rate(&web["dropped"]["SourceDenied"]) > 0.0 && rate(&node["dropped"]["UnmappedPort"]) > 0.0
    );
    assert_eq!(
        sample["tables"][0],
        json!({"family": "IPv4", "flows": 1, "capacity": 1024})
    );
    assert!(screen.contains("\ndefault/web ") && screen.contains("\nNode "));
    assert!(!text(&agent, "top").1.contains("/s "));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn status_keeps_the_last_eight_different_drops_through_a_restart() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let tap = Tap::new(&gateway.lab);
        let recent = |gateway: &Gateway| {
            let mut drops = gateway.agent.status_of("web")["nodes"][0]["recentDrops"].clone();
            drops.as_array_mut().map(std::mem::take).unwrap_or_default()
        };
        let send = |source: IpAddr, port| {
            let family = if source.is_ipv4() { V4 } else { V6 };
            tap.send(&Packet::first(Protocol::Tcp, (source, port), Gateway::at(family)).ip());
        };
        (1..=20).for_each(|port| send(V6.denied, port));
        eventually_eq("the drops", 20, || {
            gateway.maps().counters("web").dropped.source_denied
        });
        let drops = recent(gateway);
        let fields = ["source", "destination", "protocol", "reason"].map(|it| &drops[0][it]);
        assert_eq!(
            json!(fields),
            json!([V6.denied, Gateway::at(V6), "tcp", "SourceDenied"])
        );
        assert_eq!(drops.len(), 1);

        for host in 1..=10 {
            let source = IpAddr::from([192, 0, 2, host]);
            // Of two in one tick of the clock, either may be listed first.
            eventually("the drop is the latest", || {
                send(source, 1);
                let drops = recent(gateway);
                (drops[0]["source"] == json!(source))
                    .then_some(())
                    .ok_or(drops)
            });
        }
        let drops = recent(gateway);
        assert_eq!(drops.len(), 8);
        assert!(drops.iter().all(|drop| drop["source"] != json!(V6.denied)));
        assert!(
            text(&gateway.agent, "status")
                .1
                .contains("SourceDenied tcp 192.0.2.10 > 203.0.113.10:8000")
        );
        gateway.agent.restart();
        let sources =
            |drops: Vec<Value>| Vec::from_iter(drops.iter().map(|it| it["source"].clone()));
        assert_eq!(sources(recent(gateway)), sources(drops));
    });
}
