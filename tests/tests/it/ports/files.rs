//! Reservations in the state folder, and the Go SmartNat's variables.

use std::net::Ipv4Addr;

use serde_json::json;
use smartnat_tests::{
    App, Config, Gateway, Lab, Mode, Protocol, Run, V4, eventually_eq, ip_policy, smartnat, to_yaml,
};

use super::{endpoint, pool, tunnel, url, web};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn reservations_outlive_the_agent_and_their_owner() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(80);
    let text = |ports, objects: &[_]| web() + &to_yaml(&[pool(ports)]) + &to_yaml(objects);
    let objects = [
        endpoint("kept", "Retain"),
        tunnel("db", Some("kept")),
        tunnel("own", None),
    ];
    let config = Config::new(&text("20000-29999", &objects));
    let mut agent = lab.agent().config(&config).start();
    let servers = ["db", "own"].map(|name| url(&agent.status_of(name)));
    let streams = servers.map(|server| lab.from(V4.allowed).tcp(server).unwrap());

    // With another range, only the record can lead to the same ports.
    agent.kill();
    config.replace(&text("1000-1999", &objects));
    agent.restart();
    assert_eq!(
        ["db", "own"].map(|name| url(&agent.status_of(name))),
        servers
    );
    for stream in &streams {
        stream.echo(b"across the restart").unwrap();
    }

    config.replace(&text("1000-1999", &[]));
    eventually_eq("the pool's use", json!(1), || {
        agent.status_of("shared")["usedPorts"].take()
    });
    agent.kill();
    config.replace(&text("1000-1999", &objects));
    agent.restart();
    assert_eq!(url(&agent.status_of("db")), servers[0]);
    assert_eq!(agent.status_of("kept")["adopted"], true);
    assert!(url(&agent.status_of("own")).port() < 2000);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_policy_of_a_hundred_thousand_prefixes_is_enforced() {
    let scattered = (0..99_999).map(|n| Ipv4Addr::from_bits(0x6440_0000 + n * 3).to_string());
    let allowed = scattered.chain([V4.allowed.to_string()]);
    let policy = ip_policy("many", allowed.map(|cidr| ("allow", cidr)));
    let app = App::new("web")
        .port(Protocol::Tcp, 8000, 80)
        .spec("ipPolicies", json!(["many"]));
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(80);
    let config = Config::new(&format!("{}---\n{policy}\n", app.yaml()));
    let agent = lab.agent().config(&config).start();
    assert_eq!(agent.status_of("many")["ruleCount"], 100_000);
    lab.ask(Protocol::Tcp, V4.allowed, Gateway::at(V4)).unwrap();
    assert!(
        lab.from(V4.denied)
            .is_ignored(Protocol::Tcp, Gateway::at(V4))
    );
    assert!(agent.status_of("web")["counters"]["dropped"]["SourceDenied"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_go_smartnats_variables_set_the_defaults() {
    let lab = Lab::new(Mode::Auto);
    let servers = lab.serve(80);
    let wide = App::new("wide").ports(1, 1).ports(2, 2);
    let config = Config::new(&(Gateway::web(&[0]).yaml() + &wide.yaml()));
    let variables = [
        ("INTERFACES_PATTERN", "^ext"),
        ("SETUP_MASQUERADE", "false"),
        ("SETUP_SNAT", "1"),
        ("MAX_PORTS_PER_MAPPING", "3"),
        ("DEBUG_ENABLED", "true"),
        ("GW_ADDRESS_OFFSET", "1"),
        ("MONITOR_IP", "127.0.0.2"),
        ("MONITOR_PORT", "9090"),
    ];
    let mut agent = lab.agent().config(&config);
    for (name, value) in variables {
        agent = agent.env(&format!("SNCTRLR_{name}"), value);
    }
    let mut agent = agent.listen(([127, 0, 0, 2], 9090).into());
    agent.args.truncate(agent.args.len() - 2);
    agent.restart();
    lab.ask(Protocol::Tcp, V4.allowed, Gateway::at(V4)).unwrap();
    assert_eq!(servers[0].peers()[0].ip(), V4.allowed);
    let outside = smartnat_tests::Echo::start(&lab.client, "outside", 443);
    smartnat_tests::Client::new(&lab.pods[0], V4.pods[0])
        .tcp((V4.router, 443))
        .unwrap();
    assert_eq!(outside.peers()[0].ip(), V4.public);
    assert!(
        agent.status_of("wide")["invalid"]
            .as_str()
            .unwrap()
            .contains("--max-ports-per-mapping is 3")
    );
    let log = agent.log();
    assert!(
        log.contains("DEBUG") && log.contains("no effect: SNCTRLR_GW_ADDRESS_OFFSET"),
        "{log}"
    );

    agent.set_flag("--preserve-client-ip", "false");
    agent.restart();
    lab.ask(Protocol::Tcp, V4.allowed, Gateway::at(V4)).unwrap();
    assert_eq!(servers[0].peers()[1].ip(), V4.gateways[0]);
}

#[test]
fn a_wrong_variable_is_named() {
    let output = smartnat()
        .arg("run")
        .env("SNCTRLR_SETUP_SNAT", "maybe")
        .outcome();
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(
        error.contains("SNCTRLR_SETUP_SNAT: \"maybe\" is not a boolean"),
        "{error}"
    );
}
