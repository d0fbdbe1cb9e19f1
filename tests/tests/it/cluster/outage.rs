//! An API server that is down, slow, or has forgotten where a watch was.

use nix::sys::signal::Signal;
use smartnat_tests::{App, Cluster, Lab, Mode, Protocol, Run, V4};

use super::{RBAC, join, start, start_agent, wait_for_log, wait_for_reason, wait_until_programmed};

const KEPT: u16 = 8000;
const DELETED: u16 = 9000;

fn publish(cluster: &Cluster) {
    for (name, port) in [("kept", KEPT), ("deleted", DELETED)] {
        cluster.apply(&App::new(name).ports(port, 80).yaml());
        wait_for_reason(cluster, name, "Programmed");
    }
}

fn is_served(lab: &Lab, port: u16) -> bool {
    lab.ask(Protocol::Tcp, V4.allowed, (V4.public, port))
        .is_ok()
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_restarted_agent_prunes_nothing_until_every_kind_is_listed() {
    let (lab, mut cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let mut agent = start_agent(&lab, &cluster);
    publish(&cluster);
    let stream = lab.from(V4.allowed).tcp((V4.public, KEPT)).unwrap();

    agent.terminate();
    cluster.kubectl("delete mapping deleted");
    // Once the server is back, every list but this one succeeds.
    cluster.apply(&RBAC.replace("[endpointslices]", "[nothing]"));
    cluster.stop_api_server();
    agent.spawn();
    wait_for_log(&agent, "cannot watch mappings");
    assert_eq!(agent.get("/healthz").unwrap().0, 200);
    assert!(is_served(&lab, KEPT) && is_served(&lab, DELETED));

    cluster.start_api_server();
    wait_for_log(&agent, "let this account list and watch them");
    assert_eq!(agent.get("/readyz").unwrap().0, 503);
    let refusal = agent.command("status").outcome().stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("has not listed"));
    assert!(is_served(&lab, KEPT) && is_served(&lab, DELETED));

    cluster.apply(RBAC);
    agent.wait_ready();
    assert!(!is_served(&lab, DELETED));
    stream.echo(b"through it all").unwrap();
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_deletion_that_an_expired_watch_missed_is_found() {
    let (lab, mut cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let agent = join(lab.agent(), &cluster, "nat-1", "all");
    let log = "info,smartnat_k8s=debug";
    let mut agent = agent.env("SMARTNAT_LOG", log).start();
    publish(&cluster);
    let stream = lab.from(V4.allowed).tcp((V4.public, KEPT)).unwrap();

    cluster.stop_api_server();
    wait_for_log(&agent, "is no longer the leader");
    assert_eq!(agent.get("/readyz").unwrap().0, 200);
    assert!(is_served(&lab, KEPT) && is_served(&lab, DELETED));

    // A server that has just started knows nothing of earlier changes.
    agent.process().signal(Signal::SIGSTOP);
    cluster.start_api_server();
    cluster.kubectl("delete mapping deleted");
    cluster.start_api_server();
    agent.process().signal(Signal::SIGCONT);
    wait_for_log(&agent, "the watch of mappings expired");
    wait_until_programmed(&cluster);
    assert!(!is_served(&lab, DELETED));
    stream.echo(b"through it all").unwrap();

    cluster.apply(&App::new("new").ports(DELETED, 80).yaml());
    wait_for_reason(&cluster, "new", "Programmed");
}
