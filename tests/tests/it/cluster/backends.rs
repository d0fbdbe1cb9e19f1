//! EndpointSlices and ports as Kubernetes really delivers them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use smartnat_tests::{App, Echo, Lab, Mode, Protocol, Run, V4, eventually, to_yaml};

use super::{start, start_agent, wait_for_reason, wait_for_status};

const SERVER: (IpAddr, u16) = (V4.public, 8000);

/// The slice `name` of `app`, whose pods listen on `port`.
fn slice(app: &App, name: &str, port: u16, pods: &[IpAddr]) -> Value {
    let [mut slice, _] = app.clone().pods(pods.to_vec()).slices();
    slice["metadata"]["name"] = name.into();
    slice["ports"][0]["port"] = port.into();
    slice
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_endpoints_of_all_slices_are_used_each_on_its_own_port() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = [(0, 81), (1, 82)]
        .map(|(pod, port)| Echo::start(&lab.pods[pod], Lab::POD_NAMES[pod], port));
    let [a, b] = [0, 1].map(|pod| {
        let addresses = (10..135).map(|host| Ipv4Addr::new(10, 244, pod as u8 + 1, host).into());
        let addresses: Vec<IpAddr> = addresses.collect();
        let add = |address| format!("address add {address}/32 dev {}\n", Lab::PEER);
        lab.pods[pod].ip(&addresses.iter().map(add).collect::<String>());
        addresses
    });
    let _agent = start_agent(&lab, &cluster);
    let app = App::new("web").addresses([V4.public]);
    let app = app.port(Protocol::Tcp, 8000, 81);
    let mut service = app.service();
    service["spec"]["ports"][0]["targetPort"] = "http".into();
    cluster.apply(&to_yaml(&[
        service,
        slice(&app, "one", 81, &a[..100]),
        slice(&app, "two", 81, &a[75..]),
        slice(&app, "three", 82, &b),
        app.mapping(),
    ]));
    let status = wait_for_status(&cluster, "web", |status| {
        status["summary"]["backends"] == 250 && status["conditions"][0]["status"] == "True"
    });
    let pods = &status["configuredAddresses"][V4.public.to_string()]["podIPs"];
    assert_eq!(*pods, json!([a, b].concat()));

    let ask = |_| lab.ask(Protocol::Tcp, V4.allowed, SERVER).unwrap();
    let answering: BTreeSet<_> = (0..100).map(ask).collect();
    assert_eq!(answering, Lab::POD_NAMES.map(String::from).into());
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_endpoint_that_moves_between_slices_keeps_its_flows() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let _agent = start_agent(&lab, &cluster);
    let app = App::new("web").addresses([V4.public]);
    let app = app.port(Protocol::Tcp, 8000, 80);
    let [a, b] = V4.pods;
    let first = slice(&app, "one", 80, &[a]);
    cluster.apply(&to_yaml(&[app.service(), first, app.mapping()]));
    wait_for_reason(&cluster, "web", "Programmed");
    let stream = lab.from(V4.allowed).tcp(SERVER).unwrap();

    // In the order that leaves it in no slice for a moment, while the stream is busy.
    let moved = [slice(&app, "one", 80, &[]), slice(&app, "two", 80, &[a, b])];
    thread::scope(|scope| {
        let edit = scope.spawn(|| {
            cluster.apply(&to_yaml(&moved));
            wait_for_status(&cluster, "web", |status| status["summary"]["backends"] == 2);
        });
        while !edit.is_finished() {
            stream.echo(b"moving").unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
    stream.echo(b"moved").unwrap();

    cluster.apply(&to_yaml(&[slice(&app, "two", 80, &[b])]));
    eventually("the flow to the removed pod ends", || {
        stream.echo(b"gone").err().ok_or("it still answers")
    });
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn tcp_and_udp_ports_of_one_number_are_independent() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers =
        [("tcp", 81), ("udp", 82)].map(|(name, port)| Echo::start(&lab.pods[0], name, port));
    let _agent = start_agent(&lab, &cluster);
    let bare = App::new("web").addresses([V4.public]).pods([V4.pods[0]]);
    let tcp = bare.clone().port(Protocol::Tcp, 8000, 81);
    let udp = bare.port(Protocol::Udp, 8000, 82);
    let both = tcp.clone().port(Protocol::Udp, 8000, 82);
    cluster.apply(&(to_yaml(&[both.service()]) + &to_yaml(&both.slices())));

    for side in ["--server-side=false", "--server-side=true"] {
        for (app, expected) in [
            (&tcp, [Some("tcp"), None]),
            (&both, [Some("tcp"), Some("udp")]),
            (&udp, [None, Some("udp")]),
        ] {
            let mut apply = cluster.command();
            apply.args(["apply", side, "-f", "-"]);
            apply.input(&to_yaml(&[app.mapping()])).run();
            wait_for_reason(&cluster, "web", "Programmed");
            let answers = Protocol::ALL.map(|protocol| lab.ask(protocol, V4.allowed, SERVER).ok());
            assert_eq!(answers.each_ref().map(Option::as_deref), expected, "{side}");
        }
        cluster.kubectl("delete mapping web");
    }
}
