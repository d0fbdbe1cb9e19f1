//! Starting, asking and stopping an agent that runs from files.

use serde_json::json;
use smartnat_tests::{App, Config, FAMILIES, Lab, Mode, Protocol, Run, V4, smartnat};

use super::{EXAMPLES, wait_for_reason};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_examples_carry_traffic_and_outlive_the_agent() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(8080);
    let mut agent = lab.agent().flag("--config", EXAMPLES).start();
    assert_eq!(agent.get("/healthz").unwrap().0, 200);
    assert_eq!(agent.get("/other").unwrap().0, 404);
    let (code, body) = agent.get("/healthcheck").unwrap();
    assert!(code == 200 && body.starts_with("OK 2") && body.ends_with('Z'));

    assert!(agent.terminate().success());
    for family in FAMILIES {
        for (protocol, port) in [(Protocol::Tcp, 8000), (Protocol::Udp, 5353)] {
            let server = (family.public, port);
            lab.ask(protocol, family.allowed, server).unwrap();
            assert!(lab.from(family.denied).is_ignored(protocol, server));
        }
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn status_fits_80_columns_and_works_from_another_namespace() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(80);
    let web = App::new("web").ports(8000, 80).allow([V4.allowed_prefix]);
    let ssh = App::new("a-rather-long-name-for-one-single-mapping")
        .namespace("team-infrastructure")
        .addresses([V4.node])
        .port(Protocol::Tcp, 22, 80);
    let config = Config::new(&(web.yaml() + &ssh.yaml()));
    let agent = lab.agent().config(&config).start();
    let server = (V4.public, 8000);
    lab.ask(Protocol::Udp, V4.allowed, server).unwrap();
    assert!(lab.from(V4.denied).is_ignored(Protocol::Udp, server));

    let mut status = smartnat();
    status.arg("status").arg("--state-dir");
    let table = status.arg(agent.state_dir()).run();
    println!("{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 80));
    let row = table.lines().find(|it| it.starts_with("default/web"));
    assert_eq!(
        row.unwrap().split_whitespace().skip(1).collect::<Vec<_>>(),
        ["203.0.113.10+1", "8000/tcp,", "True", "2", "1", "2"]
    );
    for expected in ["dropped 1 SourceDenied", "ProtectedPort", "ext0  tc"] {
        assert!(table.contains(expected), "{expected}");
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_bad_file_stops_the_start_and_leaves_the_kernel_alone() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(80);
    let config = Config::new(&App::new("web").ports(8000, 80).yaml());
    let mut agent = lab.agent().config(&config).start();
    let server = (V4.public, 8000);
    let stream = lab.from(V4.allowed).tcp(server).unwrap();

    agent.kill();
    config.replace("kind: Mapping\nspec: [\n");
    agent.spawn();
    assert_eq!(agent.process().wait().code(), Some(1));
    assert!(agent.log().contains("config.yaml:2: not valid YAML"));
    stream.echo(b"still here").unwrap();
    lab.ask(Protocol::Udp, V4.allowed, server).unwrap();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_granted_port_stays_with_its_holder_across_edits_and_restarts() {
    let lab = Lab::new(Mode::Auto);
    let _servers = lab.serve(80);
    let app = |name, pod| App::new(name).addresses([V4.public]).pods([pod]);
    let holder = app("zulu", V4.pods[0]).ports(8000, 80);
    let rival = app("alpha", V4.pods[1]).ports(8000, 80);
    let server = (V4.public, 8000);
    let config = Config::new(&holder.yaml());
    let mut agent = lab.agent().config(&config).start();

    config.replace(&(holder.yaml() + &rival.yaml()));
    wait_for_reason(&agent, "alpha", "PortConflict");
    agent.restart();
    wait_for_reason(&agent, "alpha", "PortConflict");
    assert_eq!(lab.ask(Protocol::Tcp, V4.allowed, server).unwrap(), "a");

    let broken = holder.spec("allowedSource", json!([V4.allowed_prefix]));
    config.replace(&(broken.yaml() + &rival.yaml()));
    agent.restart();
    wait_for_reason(&agent, "zulu", "Invalid");
    wait_for_reason(&agent, "alpha", "PortConflict");
    assert!(lab.from(V4.allowed).is_ignored(Protocol::Udp, server));
    assert_eq!(
        agent.status_of("zulu")["counters"]["dropped"]["Withdrawn"],
        1
    );

    config.replace(&rival.yaml());
    wait_for_reason(&agent, "alpha", "Programmed");
    assert_eq!(lab.ask(Protocol::Tcp, V4.allowed, server).unwrap(), "b");
}
