//! `status`, `top`, `explain`, `doctor` and the demo, at both ends of the outbound tunnel.

use std::net::UdpSocket;

use serde_json::{Value, json};
use smartnat_tests::edge::{Patch, service};
use smartnat_tests::outbound::{Connector, Key, TunnelLab, endpoint, port_tunnel, site};
use smartnat_tests::{Protocol, Run, V4, V6, eventually, eventually_eq, object, smartnat};

use super::doctor::expect;
use super::{parsed, text, unwrapped};

/// The exit code and the text of a command line beside a connector, as one line.
#[track_caller]
fn at_home(connector: &Connector, line: &str) -> (i32, String) {
    let mut words = line.split_whitespace();
    let output = (connector.command(words.next().unwrap()).args(words)).outcome();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("home$ smartnat {line}\n{text}");
    (output.status.code().unwrap(), unwrapped(&text))
}

#[track_caller]
fn parsed_at_home(connector: &Connector, line: &str) -> Value {
    serde_json::from_str(&at_home(connector, &format!("{line} -o json")).1).unwrap()
}

#[track_caller]
fn says((code, text): (i32, String), expected: i32, phrases: &[&str]) {
    let text = unwrapped(&text);
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
    assert_eq!(code, expected, "{text}");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn status_and_top_show_the_sessions_at_both_ends() {
    let lab = TunnelLab::start();
    let agent = &lab.gateway.agent;
    says(
        text(agent, "status"),
        0,
        &["TunnelAccount home 0 of 20 ports, 0 of 20 domains; key first"],
    );

    let objects = [site("app"), port_tunnel("db", Protocol::Tcp)];
    let mut connector = lab.connector(&objects).start();
    let port = connector.port_of("db");
    connector.wait_for("app", "Programmed");
    let stream = lab.gateway.net.from(V4.allowed).tcp(port).unwrap();
    stream.echo(b"hello").unwrap();
    let sample = eventually("a round trip is measured", || {
        let (_, sample) = parsed(agent, "top");
        match sample["sessions"][0]["roundTripMs"].is_number() {
            true => Ok(sample),
            false => Err(sample),
        }
    });
    assert_eq!(sample["tables"][1]["family"], "IPv6");
    assert_eq!(sample["sessions"][0]["streams"], 1);

    let sessions = "ACCOUNT CONNECTOR FROM CARRIER RTT STREAMS home replica-";
    let db = format!("home tcp://{port} default/db Served 1");
    let account = "1 of 20 ports, 1 of 20 domains; key first (1 session)";
    let app = "home https://app.apps.test default/app Served";
    says(text(agent, "status"), 0, &[sessions, &db, app, account]);
    says(text(agent, "top"), 0, &[sessions, "198.18.1.2:"]);
    says(text(agent, "top --rows 0"), 0, &["and 1 quieter session"]);

    let sessions = format!(
        "GATEWAY CARRIER RTT STREAMS home first {}:443 tcp",
        V4.public
    );
    says(
        at_home(&connector, "status"),
        0,
        &[&sessions, "Tunnel default/db"],
    );
    says(
        at_home(&connector, "top"),
        0,
        &[&sessions, "Tunnel/default/db 0 0 1"],
    );
    let sample = parsed_at_home(&connector, "top");
    assert_eq!(
        (&sample["tables"], &sample["sessions"][0]["streams"]),
        (&json!([]), &json!(1))
    );

    drop(stream);
    lab.apply(&[]);
    connector.wait_for("db", "KeyNotAccepted");
    for line in ["status", "top"] {
        says(
            at_home(&connector, line),
            0,
            &["No session KeyNotAccepted: "],
        );
    }
    connector.terminate();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn explain_says_which_end_refuses() {
    let lab = TunnelLab::start();
    let (agent, allowed) = (&lab.gateway.agent, json!([V4.allowed]));
    let mut objects = vec![
        site("app").with("spec.allowedSources", allowed.clone()),
        site("down").with("spec.upstream.url", "http://empty:80"),
        site("other")
            .with("spec.subdomain", Value::Null)
            .with("spec.domain", "other.test"),
        port_tunnel("dns", Protocol::Udp).with("spec.allowedSources", allowed),
        port_tunnel("dead", Protocol::Tcp).with("spec.upstream.url", "tcp://empty:80"),
        object(
            "TCPEndpoint",
            "spare",
            json!({"alias": "spare", "port": 20050}),
        ),
    ];
    objects.extend(endpoint("db").into_iter().chain(service("empty", 80, &[])));
    let mut connector = lab.connector(&objects).start();
    let db = format!("tcp://{}", connector.port_of("db"));
    let dns = format!("udp://{}", connector.port_of("dns"));
    let dead = connector.wait_for("dead", "NoReadyEndpoints").0["url"].clone();
    connector.wait_for("app", "Programmed");
    connector.wait_for("spare", "Reserved");
    connector.wait_for("other", "DomainNotGranted");

    let line = |from, to: &str| format!("explain --from {from} {to}");
    let (gateway, home) = (json!("Gateway"), json!("Connector"));
    for (from, to, reason, end) in [
        (V4.allowed, &*db, None, &Value::Null),
        (V4.allowed, &dns, None, &Value::Null),
        (V4.allowed, "https://app.apps.test/", None, &Value::Null),
        (V4.denied, &dns, Some("SourceDenied"), &gateway),
        (
            V4.denied,
            "https://app.apps.test/",
            Some("SourceDenied"),
            &gateway,
        ),
        (
            V4.allowed,
            dead.as_str().unwrap(),
            Some("NoReadyEndpoints"),
            &home,
        ),
        (
            V4.allowed,
            "https://down.apps.test/",
            Some("NoReadyEndpoints"),
            &home,
        ),
    ] {
        let line = line(from, to);
        let code = i32::from(reason.is_some());
        assert_eq!(
            (text(agent, &line).0, at_home(&connector, &line).0),
            (code, code)
        );
        for it in [parsed(agent, &line).1, parsed_at_home(&connector, &line)] {
            assert_eq!(
                (&it["reason"], &it["refusedBy"]),
                (&json!(reason), end),
                "{it}"
            );
        }
    }
    let path = [
        "Account home, for its Tunnel default/db",
        "over tcp",
        "FORWARD to the edge, and on to the connector",
    ];
    says(text(agent, &line(V4.allowed, &db)), 0, &path);
    says(
        at_home(&connector, &line(V4.allowed, &db)),
        0,
        &["FORWARD to 10.99.0.2:7"],
    );
    let other = line(V4.allowed, "https://other.test/");
    says(
        at_home(&connector, &other),
        1,
        &["REFUSE as DomainNotGranted at the gateway"],
    );
    let unknown = line(V4.allowed, &format!("tcp://{}:1", V4.public));
    says(
        at_home(&connector, &unknown),
        1,
        &["REFUSE as PortNotPublished"],
    );
    let (_, spare) = text(
        agent,
        &line(V4.allowed, &format!("tcp://{}:20050", V4.public)),
    );
    assert!(unwrapped(&spare).contains("home has reserved the port, and no connector serves it"));
    says(
        text(
            agent,
            &line(V4.allowed, &format!("udp://{}:443", V4.public)),
        ),
        0,
        &["QUIC"],
    );

    connector.process().kill();
    eventually_eq("the reason", json!("NoConnector"), || {
        parsed(agent, &line(V4.allowed, &db)).1["reason"].take()
    });
    says(
        text(agent, &line(V4.allowed, &db)),
        1,
        &["DROP as NoConnector at the gateway"],
    );
    let app = line(V4.allowed, "https://app.apps.test/");
    says(
        text(agent, &app),
        1,
        &["REFUSE as NoConnector at the gateway"],
    );
    says(text(agent, "status"), 0, &["default/db NoConnector"]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn both_ends_show_a_quic_session_and_a_port_over_ipv6() {
    let lab = TunnelLab::start();
    let agent = &lab.gateway.agent;
    let key = Key::create(agent, "six", (V6.public, 443), "");
    let pool = json!({"addresses": [V6.other_public], "ports": "30000-30009"});
    lab.apply(&[key.account, object("AddressPool", "six", pool)]);
    let [port, db] = endpoint("db");
    let objects = [
        port.with("spec.pool", "six"),
        db.with("spec.allowedSources", json!([V6.allowed])),
    ];
    let connector = Connector::new(&lab.home.host, &key.text).serving("home", &objects);
    let connector = connector.flag("--carriers", "quic").start();
    let db = format!("tcp://{}", connector.port_of("db"));

    says(text(agent, "status"), 0, &[&db]);
    for line in ["status", "top"] {
        says(text(agent, line), 0, &["[2001:db8:c:1::2]:", " quic "]);
        says(
            at_home(&connector, line),
            0,
            &[&format!("[{}]:443 quic", V6.public)],
        );
    }
    let line = |from| format!("explain --from {from} {db}");
    says(text(agent, &line(V6.allowed)), 0, &["over quic"]);
    says(
        at_home(&connector, &line(V6.allowed)),
        0,
        &["FORWARD to 10.99.0.2:7"],
    );
    says(text(agent, &line(V6.denied)), 1, &["SourceDenied"]);
    says(at_home(&connector, &line(V6.denied)), 1, &["SourceDenied"]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn doctor_names_the_faults_of_both_ends() {
    let mut lab = TunnelLab::start();
    let (account, node) = (lab.key.account.clone(), lab.gateway.net.node.clone());
    let ungranted = site("other")
        .with("spec.subdomain", Value::Null)
        .with("spec.domain", "other.test");
    let dns = port_tunnel("dns", Protocol::Udp);
    let mut connector = lab.connector(&[dns.clone(), ungranted]).start();
    let port = connector.port_of("dns");
    connector.wait_for("other", "DomainNotGranted");
    says(
        at_home(&connector, "doctor"),
        0,
        &[
            "not ready: other (DomainNotGranted)",
            "connected to",
            "1 warning",
        ],
    );
    connector.write(&[dns]);
    let agent = &lab.gateway.agent;
    expect(agent, 0, "", "1 account, 1 binding, and 1 session");

    // A firewall that admits only TCP, then one that forgets only QUIC.
    let firewall = |rule: &str| {
        node.nft(&format!(
            "add table inet host\nflush table inet host\ntable inet host {{ chain input {{ \
             type filter hook input priority 0; {rule}; }}; }}"
        ));
    };
    firewall(&format!("udp dport {} drop", port.port()));
    expect(
        agent,
        1,
        "fail firewall",
        &format!("drops connections to udp://{port}"),
    );
    firewall("udp dport 443 drop");
    expect(agent, 0, "warn firewall", "so connectors can use only TCP");
    firewall(&format!("tcp dport {} drop", port.port()));
    expect(agent, 0, "", "no rule of nftables");

    let tight = lab.create_key("home", "--name next --expires 2d").account;
    let mut tight = tight.with("spec.limits", json!({"ports": 1}));
    tight["spec"]["keys"][0]["expires"] = tight["spec"]["keys"][1]["expires"].clone();
    lab.apply(&[tight]);
    expect(agent, 0, "warn tunnel, warn tunnel", "home with 1 port");
    says(text(agent, "doctor"), 0, &["expire soon: home/first in "]);
    let mut expired = account.clone();
    expired["spec"]["keys"][0]["expires"] = "2020-01-01T00:00:00Z".into();
    lab.apply(&[expired]);
    expect(
        agent,
        1,
        "fail tunnel, warn tunnel",
        "has no key, or only expired ones",
    );
    says(
        text(agent, "doctor"),
        1,
        &[&format!("no connector serves udp://{port}")],
    );
    says(text(agent, "status"), 0, &["key first (expired)"]);
    connector.wait_for("dns", "KeyExpired");
    says(
        at_home(&connector, "doctor"),
        1,
        &["it has no session (KeyExpired)", "1 failure, 0 warnings"],
    );
    connector.terminate();

    lab.apply(&[account.clone().with("spec.pools", json!(["missing"]))]);
    says(
        text(agent, "doctor"),
        1,
        &["account home is not ready", "or give one spec.edge"],
    );

    // The host's own server has QUIC's port, and the edge cannot get it.
    let squatter = eventually("the port is free", || {
        node.enter(|| UdpSocket::bind("0.0.0.0:443"))
    });
    lab.apply(&[account]);
    says(
        text(agent, "doctor"),
        0,
        &["the edge has no socket on udp://"],
    );
    drop(squatter);

    lab.gateway.edge.kill();
    eventually("the edge is missed", || {
        let (_, text) = text(&lab.gateway.agent, "doctor");
        (unwrapped(&text)
            .contains("no connector can connect")
            .then_some(()))
        .ok_or(text)
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_demo_reaches_a_network_that_admits_nothing() {
    let printed = smartnat().args(["demo", "--tunnel", "-o", "json"]).run();
    let report: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        (
            report["checks"].as_array().unwrap().len(),
            &report["passed"]
        ),
        (7, &json!(true))
    );
}
