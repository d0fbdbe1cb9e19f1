//! `explain` predicts what a real packet then does.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use smartnat_tests::{
    App, Client, Config, Echo, FAMILIES, Gateway, Lab, Mode, Protocol, V4, V6, eventually,
    eventually_eq, ip_policy, to_yaml,
};

use super::{outcome, parsed, pools, text, unwrapped};

fn line(protocol: Protocol, from: impl ToString, to: impl Into<SocketAddr>) -> String {
    format!(
        "explain --from {} {}://{}",
        from.to_string(),
        protocol.name(),
        to.into()
    )
}

/// Everything that the programs have counted.
fn counters(gateway: &Gateway) -> Vec<String> {
    let page = gateway.agent.get("/metrics").unwrap().1;
    let counts = page.lines().filter(|line| line.contains("kind="));
    counts.map(String::from).collect()
}

fn drops(gateway: &Gateway, reason: &str) -> u64 {
    let (label, lines) = (format!("reason=\"{reason}\""), counters(gateway));
    let counts = lines.iter().filter(|line| line.contains(&label));
    counts
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

/// Asks, then sends one datagram, which must be dropped for the same reason.
#[track_caller]
fn assert_drops(gateway: &Gateway, from: IpAddr, to: impl Into<SocketAddr>, reason: &str) -> Value {
    let to = to.into();
    let line = line(Protocol::Udp, from, to);
    let (code, said) = parsed(&gateway.agent, &line);
    assert_eq!(
        (code, &said["verdict"], &said["reason"]),
        (1, &json!("Drop"), &json!(reason)),
        "{said}"
    );
    let before = drops(gateway, reason);
    gateway
        .lab
        .from(from)
        .udp(to)
        .unwrap()
        .socket
        .send(b"lost")
        .unwrap();
    eventually_eq(reason, before + 1, || drops(gateway, reason));
    let (_, text) = text(&gateway.agent, &line);
    assert!(unwrapped(&text).contains(&format!(" ago, as {reason}")));
    said
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_names_the_pod_and_the_path_that_a_packet_then_takes() {
    Gateway::each(&Gateway::web(&[0, 1]), |gateway| {
        let (agent, lab) = (&gateway.agent, &gateway.lab);
        let untouched = counters(gateway);
        let (code, said) = parsed(agent, &line(Protocol::Tcp, V4.allowed, Gateway::at(V4)));
        assert_eq!(
            (code, &said["seen"]["conclusion"]),
            (0, &json!("NeverArrived"))
        );
        assert_eq!((counters(gateway), gateway.maps().flows()), (untouched, 0));

        let mut pods = Vec::new();
        for ((family, protocol), port) in
            Gateway::kinds().flat_map(|it| (4000..4004).map(move |port| (it, port)))
        {
            let line = line(
                protocol,
                SocketAddr::new(family.allowed, port),
                Gateway::at(family),
            );
            let (code, said) = parsed(agent, &line);
            let client = lab.from(family.allowed).source_port(port);
            let name = client.ask(protocol, Gateway::at(family)).unwrap();
            let pod = usize::from(name == Lab::POD_NAMES[1]);
            let peer = gateway.servers[pod].peers().pop().unwrap();
            assert_eq!((code, &said["verdict"]), (0, &json!("Forward")));
            assert_eq!(said["object"], "Mapping/default/web");
            assert_eq!(
                said["sourceRule"],
                json!({"cidr": family.allowed_prefix, "action": "allow"})
            );
            assert_eq!(
                said["backend"],
                json!(SocketAddr::new(family.pods[pod], Gateway::POD))
            );
            assert_eq!(said["sourceNat"], json!(peer.ip()));
            assert_eq!(said["route"]["interface"], Lab::INSIDE[pod]);

            let (_, said) = parsed(agent, &line);
            let mac = lab.pods[pod]
                .mac(Lab::PEER)
                .map(|byte| format!("{byte:02x}"));
            assert_eq!(said["neighbour"]["mac"], mac.join(":"));
            assert_eq!(said["seen"]["conclusion"], "Answered");
            pods.push(pod);
        }
        assert!(pods.contains(&0) && pods.contains(&1));
        for family in FAMILIES {
            text(
                agent,
                &line(Protocol::Udp, family.allowed, Gateway::at(family)),
            );
            let said = assert_drops(gateway, family.denied, Gateway::at(family), "SourceDenied");
            assert_eq!(said["seen"]["conclusion"], "NeverArrived");
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_gives_the_reason_that_a_packet_is_then_dropped_for() {
    let app = |name, port| {
        App::new(name)
            .port(Protocol::Udp, port, Gateway::POD)
            .pods([V4.pods[0], V6.pods[0]])
    };
    let rules = [("allow", "198.51.0.0/16"), ("deny", "198.51.100.0/28")];
    let objects = |typo: App| {
        let apps = [
            typo,
            app("guarded", 1001).spec("ipPolicies", json!(["office"])),
            app("empty", 1002).pods([]),
            app("limited", 1003).spec("limits", json!({"maxFlows": 1})),
            app("narrow", 1004).pods([V4.pods[1]]),
        ];
        apps.map(|app| app.yaml()).concat() + &to_yaml(&[ip_policy("office", rules)]) + &pools()
    };
    let flags = [("--snat-ports", "20000"), ("--max-flows-v6", "64")];
    let mut gateway = Gateway::start(Lab::new(Mode::Auto), &app("typo", 1000), &flags);
    gateway
        .config()
        .replace(&objects(app("typo", 1000).spec("allowedSource", json!([]))));
    gateway.agent.restart();
    let confirmed = |gateway: &Gateway, from, to: (IpAddr, u16)| {
        let flow = gateway.lab.from(from).udp(to).unwrap();
        flow.echo(b"one").and_then(|()| flow.echo(b"two")).unwrap();
        flow
    };

    assert_drops(&gateway, V4.allowed, (V4.public, 1000), "Withdrawn");
    let said = assert_drops(&gateway, V4.allowed, (V4.public, 1001), "SourceDenied");
    assert_eq!(
        said["sourceRule"],
        json!({"cidr": "198.51.100.0/28", "action": "deny"})
    );
    assert_drops(&gateway, V4.allowed, (V4.public, 1002), "NoBackend");
    let _open = confirmed(&gateway, V4.allowed, (V4.public, 1003));
    assert_drops(&gateway, V4.allowed, (V4.public, 1003), "FlowLimit");
    let _open = confirmed(&gateway, V4.allowed, (V4.public, 1004));
    assert_drops(&gateway, V4.allowed, (V4.public, 1004), "SnatExhausted");
    assert_drops(&gateway, V4.allowed, (V4.other_public, 7), "UnmappedPort");

    let _host = Echo::start(&gateway.lab.node, "host", 7);
    let passing = line(Protocol::Tcp, V4.allowed, (V4.public, 7));
    assert_eq!(parsed(&gateway.agent, &passing).1["verdict"], "Pass");
    assert_eq!(text(&gateway.agent, &passing).0, 0);
    assert_eq!(
        gateway
            .lab
            .ask(Protocol::Tcp, V4.allowed, (V4.public, 7))
            .unwrap(),
        "host"
    );

    gateway.config().replace(
        &app("only", 1000)
            .port(Protocol::Tcp, 1000, Gateway::POD)
            .yaml(),
    );
    gateway.agent.set_flag("--snat-ports", "20000-29999");
    gateway.agent.restart();
    let _open = [(); 64].map(|()| gateway.lab.from(V6.allowed).tcp((V6.public, 1000)).unwrap());
    assert_drops(&gateway, V6.allowed, (V6.public, 1000), "TableFull");

    gateway
        .lab
        .node
        .ip(&format!("route add blackhole {}", V4.pods[0]));
    let reason = eventually("the agent has lost the route", || {
        let (_, said) = parsed(
            &gateway.agent,
            &line(Protocol::Udp, V4.allowed, (V4.public, 1000)),
        );
        let is_settled = said["steps"].to_string().contains("no route to");
        is_settled.then(|| said["reason"].clone()).ok_or(said)
    });
    assert_drops(
        &gateway,
        V4.allowed,
        (V4.public, 1000),
        reason.as_str().unwrap(),
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_tells_a_silent_pod_from_one_that_refuses_with_no_agent_running() {
    let mut gateway = Gateway::start(
        Lab::new(Mode::Auto),
        &Gateway::web(&[0]).ports(8001, 81),
        &[],
    );
    gateway.agent.kill();
    let (agent, lab) = (&gateway.agent, &gateway.lab);
    lab.pods[0]
        .nft("table inet t { chain c { type filter hook input priority 0; th dport 80 drop; }; }");
    for (family, protocol) in Gateway::kinds() {
        assert!(
            lab.from(family.allowed)
                .is_ignored(protocol, Gateway::at(family))
        );
        let line = line(protocol, family.allowed, Gateway::at(family));
        eventually_eq("the conclusion", "NeverAnswered", || {
            parsed(agent, &line).1["seen"]["conclusion"].take()
        });
    }
    text(agent, &line(Protocol::Tcp, V4.allowed, Gateway::at(V4)));
    lab.ask(Protocol::Tcp, V4.allowed, (V4.public, 8001))
        .unwrap_err();
    let (_, said) = parsed(agent, &line(Protocol::Tcp, V4.allowed, (V4.public, 8001)));
    assert_eq!(said["seen"]["conclusion"], "Refused");

    for (wrong, remedy) in [
        (
            "explain --from 198.51.100.7 203.0.113.10",
            "tcp://203.0.113.10:443",
        ),
        (
            "explain --from 198.51.100.0/24 tcp://203.0.113.10:80",
            "198.51.100.7:40000",
        ),
        (
            "explain --from 198.51.100.7 tcp://[2001:db8::10]:80",
            "one address family",
        ),
    ] {
        let (code, message) = outcome(agent, wrong);
        assert!(code == 2 && message.contains(remedy), "{message}");
    }
    gateway.agent.cleanup();
    let (code, message) = outcome(
        &gateway.agent,
        &line(Protocol::Tcp, V4.allowed, Gateway::at(V4)),
    );
    assert!(
        code == 1 && message.contains("nothing is pinned"),
        "{message}"
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_follows_ranges_preserved_sources_and_egress() {
    let lab = Lab::new(Mode::Auto);
    let ports = json!([{"port": 1000, "endPort": 1100, "protocol": "udp"}]);
    let app = App::new("media")
        .port(Protocol::Udp, 1000, 5000)
        .pods([V4.pods[0], V6.pods[0]]);
    let app = app
        .spec("ports", ports)
        .spec("preserveClientIP", json!(true))
        .spec("egress", json!(true));
    let config = Config::new(&(app.yaml() + &pools()));
    let agent = lab
        .agent()
        .config(&config)
        .flag("--max-flows", "1024")
        .start();
    let (pod, far) = (
        Echo::start(&lab.pods[0], "a", 5042),
        Echo::start(&lab.client, "far", 443),
    );
    for family in FAMILIES {
        let (_, said) = parsed(
            &agent,
            &line(Protocol::Udp, family.allowed, (family.public, 1042)),
        );
        lab.ask(Protocol::Udp, family.allowed, (family.public, 1042))
            .unwrap();
        assert_eq!(
            said["backend"],
            json!(SocketAddr::new(family.pods[0], 5042))
        );
        assert_eq!(said["sourceNat"], Value::Null);
        assert_eq!(pod.peers().pop().unwrap().ip(), family.allowed);

        let outward = line(Protocol::Tcp, family.pods[0], (family.router, 443));
        let (_, said) = parsed(&agent, &outward);
        Client::new(&lab.pods[0], family.pods[0])
            .tcp((family.router, 443))
            .unwrap();
        assert_eq!(
            (&said["verdict"], &said["route"]["interface"]),
            (&json!("Forward"), &json!(Lab::OUTSIDE))
        );
        assert_eq!(said["sourceNat"], json!(far.peers().pop().unwrap().ip()));
        text(&agent, &outward);
    }
    assert!(
        text(&agent, "flows")
            .1
            .contains("tcp egress from 203.0.113.10")
    );
}
