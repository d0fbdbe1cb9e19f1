//! Mappings in different namespaces that want one port.

use std::thread;

use smartnat_tests::{App, Lab, Mode, Protocol, V4, eventually, to_yaml};

use super::{start, start_agent, wait_for_reason};

/// The Mapping "web" in the namespace named after its pod.
fn app(pod: usize) -> App {
    let app = App::new("web").namespace(Lab::POD_NAMES[pod]);
    app.addresses([V4.public]).pods([V4.pods[pod]])
}

fn name(pod: usize) -> String {
    format!("web -n {}", Lab::POD_NAMES[pod])
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_port_has_one_holder_until_that_lets_go() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let mut agent = start_agent(&lab, &cluster);
    let ask = |port| {
        lab.ask(Protocol::Tcp, V4.allowed, (V4.public, port))
            .unwrap()
    };
    let on = |pod, ports: &[u16]| {
        let add = |app: App, port: &u16| app.port(Protocol::Tcp, *port, 80);
        ports.iter().fold(app(pod), add)
    };
    for pod in [0, 1] {
        cluster.kubectl(&format!("create namespace {}", Lab::POD_NAMES[pod]));
        let app = on(pod, &[8000, 9000]);
        cluster.apply(&(to_yaml(&[app.service()]) + &to_yaml(&app.slices())));
    }
    let claim = |pod, ports: &[u16]| cluster.apply(&to_yaml(&[on(pod, ports).mapping()]));

    thread::scope(|scope| {
        for pod in [0, 1] {
            scope.spawn(move || claim(pod, &[8000]));
        }
    });
    let winner = eventually("there is one winner", || {
        let list = cluster.get("mappings --all-namespaces");
        let reason = |pod: usize| list["items"][pod]["status"]["conditions"][0]["reason"].as_str();
        match [0, 1].map(reason) {
            [Some("Programmed"), Some("PortConflict")] => Ok(0),
            [Some("PortConflict"), Some("Programmed")] => Ok(1),
            other => Err(format!("{other:?}")),
        }
    });
    let loser = 1 - winner;
    assert_eq!(ask(8000), Lab::POD_NAMES[winner]);

    // Each now holds a port that the other wants, so one of the two holders is the younger.
    claim(loser, &[8000, 9000]);
    wait_for_reason(&cluster, &name(loser), "PortConflict");
    let streams = [8000, 9000].map(|port| lab.from(V4.allowed).tcp((V4.public, port)).unwrap());
    claim(winner, &[8000, 9000]);
    let status = wait_for_reason(&cluster, &name(winner), "PortConflict");
    let holder = format!("9000 belongs to Mapping {}/web", Lab::POD_NAMES[loser]);
    assert!(status["invalid"].as_str().unwrap().contains(&holder));
    agent.terminate();
    agent.restart();
    assert_eq!(ask(8000), Lab::POD_NAMES[winner]);
    assert_eq!(ask(9000), Lab::POD_NAMES[loser]);
    for stream in &streams {
        stream.echo(b"never displaced").unwrap();
    }

    cluster.kubectl(&format!("delete mapping {}", name(winner)));
    wait_for_reason(&cluster, &name(loser), "Programmed");
    assert_eq!(ask(8000), Lab::POD_NAMES[loser]);
}
