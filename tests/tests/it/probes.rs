//! Health checks of real servers, through an agent that reads files.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{fs, iter, thread};

use serde_json::{Value, json};
use smartnat_tests::{
    Agent, App, Config, FAMILIES, Gateway, Lab, Mode, Netns, Protocol, Run, V4, eventually,
    eventually_eq, http,
};
use socket2::SockRef;

use crate::operate::metrics::{documented_for_probes, names};
use crate::operate::{parsed, text, unwrapped};

const EXAMPLE: &str = concat!(
    include_str!("../../../examples/backends.yaml"),
    "---\n",
    include_str!("../../../examples/health-check/mapping.yaml"),
);

/// Answers `/healthz` with a status that a test sets, and any other path with its name.
struct Web(Arc<(TcpListener, AtomicU16)>);

impl Web {
    fn start(netns: &Netns, name: &'static str) -> Self {
        let listener = netns.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, 8080)));
        let web = Self(Arc::new((listener.unwrap(), AtomicU16::new(200))));
        let shared = web.0.clone();
        thread::spawn(move || {
            while let Ok((stream, _)) = shared.0.accept() {
                let _ = http::read(&stream).and_then(|request| match &*request.start[1] {
                    "/healthz" => http::respond(&stream, shared.1.load(Ordering::SeqCst), ""),
                    _ => http::respond(&stream, 200, name),
                });
            }
        });
        web
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.0.0).shutdown(Shutdown::Both);
    }
}

pub fn quick() -> Value {
    json!({"interval": "200ms", "failureThreshold": 2})
}

/// From now on the pod refuses new TCP connections, and keeps those that it has.
pub fn refuse(pod: &Netns) {
    pod.nft(
        "table inet down { chain input { type filter hook input priority 0; \
         tcp flags == syn reject with tcp reset; }; }",
    );
}

/// The pods that answer new flows of each family and protocol.
pub fn answering(lab: &Lab) -> String {
    // An ephemeral port may repeat, and would then continue an earlier UDP flow.
    static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);
    let sets = Gateway::kinds().map(|(family, protocol)| {
        let ask = |_| {
            let port = NEXT_PORT.fetch_add(1, Ordering::SeqCst);
            let client = lab.from(family.allowed).source_port(port);
            client.ask(protocol, Gateway::at(family))
        };
        let names = (0..40).map(ask).map(|it| it.unwrap_or("!".into()));
        names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<String>()
    });
    Vec::from_iter(sets.collect::<BTreeSet<_>>()).join(" or ")
}

/// The check is added once the servers listen, so that no probe fails before.
fn start(check: Value) -> Gateway {
    let app = Gateway::web(&[0, 1]);
    let gateway = Gateway::start(Lab::new(Mode::Auto), &app, &[]);
    gateway.apply(&app.spec("healthCheck", check).yaml());
    gateway
}

/// Returns once the maps follow that many failures, since a node reports only what is programmed.
#[track_caller]
fn wait_for_failures(agent: &Agent, name: &str, count: usize) -> Value {
    eventually(&format!("{count} backends have failed"), || {
        let status = agent.status_of(name);
        let failed = &status["nodes"][0]["healthCheck"]["failed"];
        (*failed == count).then(|| status.clone()).ok_or(status)
    })
}

fn probes(agent: &Agent, result: &str) -> u64 {
    let (_, page) = agent.get("/metrics").unwrap();
    let series = format!("smartnat_probes_total{{result=\"{result}\"}} ");
    let value = page.lines().find_map(|line| line.strip_prefix(&series));
    value.map_or(0, |it| it.parse().unwrap())
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_failed_backend_keeps_only_its_tcp_flows_and_takes_no_new_ones_unless_all_fail() {
    let gateway = start(quick());
    let (lab, agent) = (&gateway.lab, &gateway.agent);
    assert_eq!(answering(lab), "ab");
    let open = FAMILIES.map(|family| {
        let streams = iter::repeat_with(|| lab.from(family.allowed).tcp(Gateway::at(family)));
        (streams
            .take(100)
            .map(Result::unwrap)
            .find(|it| it.pod == "a"))
        .unwrap()
    });
    let ask_from = |index: usize, port| {
        let client = lab.from(FAMILIES[index].allowed).source_port(port);
        (client.ask(Protocol::Udp, Gateway::at(FAMILIES[index]))).unwrap()
    };
    let fixed = [0, 1].map(|it| (9000..9100).find(|port| ask_from(it, *port) == "a"));

    refuse(&lab.pods[0]);
    let status = wait_for_failures(agent, "web", 2);
    assert_eq!([0, 1].map(|it| ask_from(it, fixed[it].unwrap())), ["b"; 2]);
    assert_eq!(answering(lab), "b");
    open.iter().for_each(|it| it.echo(b"still here").unwrap());
    assert_eq!(status["conditions"][0]["reason"], "Programmed");
    let failure = json!({"backend": "10.244.1.5:80", "reason": "connection refused"});
    assert_eq!(status["nodes"][0]["healthCheck"]["failures"][0], failure);
    let explain = format!("explain --from {} tcp://{}", V4.allowed, Gateway::at(V4));
    for line in ["status", &explain] {
        let said = "2 of 4 backends failed the health check: 10.244.1.5:80 (connection refused)";
        assert!(unwrapped(&text(agent, line).1).contains(said));
        assert!(agent.log().contains(said));
    }
    assert_eq!(
        parsed(agent, &explain).1["healthCheck"]["failures"][0],
        failure
    );
    let (_, page) = agent.get("/metrics").unwrap();
    for (name, value) in [
        ("probed_backends", 4),
        ("failed_backends", 2),
        ("backends", 1),
    ] {
        let labels = r#"kind="Mapping",name="web",namespace="default""#;
        assert!(
            page.contains(&format!("smartnat_{name}{{{labels}}} {value}\n")),
            "{page}"
        );
    }
    assert!(documented_for_probes().is_subset(&names(&page)));
    Command::new("promtool")
        .args(["check", "metrics"])
        .input(&page)
        .run();

    refuse(&lab.pods[1]);
    let status = wait_for_failures(agent, "web", 4);
    assert_eq!(status["conditions"][0]["reason"], "HealthCheckFailed");
    assert_eq!(
        answering(lab),
        "! or ab",
        "TCP is refused, and UDP reaches both"
    );

    lab.pods[0].nft("delete table inet down");
    wait_for_failures(agent, "web", 2);
    assert_eq!(answering(lab), "a");
    open.iter().for_each(|it| it.echo(b"still here").unwrap());
    assert_eq!(lab.node.run("ss -Htn state time-wait dport = :80"), "");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_example_follows_the_status_of_an_http_answer() {
    let lab = Lab::new(Mode::Auto);
    let servers = [0, 1].map(|it| Web::start(&lab.pods[it], Lab::POD_NAMES[it]));
    let config = Config::new(EXAMPLE);
    let agent = lab.agent().config(&config).start();
    let pods = || {
        let ask = |index: usize| {
            let at = (FAMILIES[index % 2].public, 8001);
            let stream = lab
                .client
                .enter(|| std::net::TcpStream::connect(at))
                .unwrap();
            http::write(&stream, "GET / HTTP/1.1", "").unwrap();
            http::read(&stream).unwrap().body
        };
        String::from_iter((0..40).map(ask).collect::<BTreeSet<_>>())
    };
    for (code, failed, expected) in [(302, 0, "ab"), (503, 2, "a"), (200, 0, "ab")] {
        servers[1].0.1.store(code, Ordering::SeqCst);
        let status = wait_for_failures(&agent, "checked", failed);
        assert_eq!(pods(), expected);
        assert_eq!(status.to_string().contains("HTTP status 503"), failed > 0);
    }
    assert_eq!(
        lab.node
            .run("ss -Htn state time-wait dport = :8080 not dst 127.0.0.1"),
        ""
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_restart_sends_nothing_to_a_backend_that_had_failed() {
    let check = json!({"interval": "200ms", "timeout": "1m"});
    let mut gateway = start(check);
    refuse(&gateway.lab.pods[0]);
    wait_for_failures(&gateway.agent, "web", 2);
    let saved = gateway.agent.state_dir().join("probes.json");
    eventually_eq("the number of saved failures", 2, || {
        let text = fs::read_to_string(&saved).unwrap_or_default();
        text.matches("Refused").count()
    });
    let stream = gateway.lab.from(V4.allowed).tcp(Gateway::at(V4)).unwrap();

    // The new agent's probes of it hang for a minute, so only the saved result keeps it out.
    gateway.agent.kill();
    gateway.lab.pods[0].nft("insert rule inet down input tcp flags == syn drop");
    gateway.agent.restart();
    assert_eq!(answering(&gateway.lab), "b");
    stream.echo(b"still here").unwrap();
    gateway.agent.cleanup();
    assert!(!gateway.agent.state_dir().exists());
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_node_that_cannot_probe_blames_no_backend() {
    let mut gateway = start(quick());
    let prlimit = format!("prlimit --pid {} --nofile", gateway.agent.process().id());
    let limit = gateway
        .lab
        .node
        .run(&format!("{prlimit} --noheadings --output SOFT"));
    gateway.lab.node.run(&format!("{prlimit}=3:"));
    eventually("the agent is out of descriptors", || {
        let log = gateway.agent.log();
        (log.contains("this node cannot probe").then_some(())).ok_or(log)
    });
    gateway
        .lab
        .node
        .run(&format!("{prlimit}={}:", limit.trim()));
    let passed = probes(&gateway.agent, "passed");
    eventually("it probes again", || {
        let now = probes(&gateway.agent, "passed");
        (now > passed + 4).then_some(()).ok_or(now)
    });
    assert!(probes(&gateway.agent, "error") > 0);
    assert_eq!(probes(&gateway.agent, "failed"), 0);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn thousands_of_silent_backends_delay_no_other_check_and_probes_avoid_snat_ports() {
    let lab = Lab::new(Mode::Auto);
    // The second pod does not forward, so these get no answer.
    lab.node
        .ip(&format!("route add 10.245.0.0/16 via {}", V4.pods[1]));
    lab.node
        .sysctl("net.ipv4.ip_local_port_range", "40000 59999");
    let web = Gateway::web(&[0, 1]).spec("healthCheck", quick());
    let mut gateway = Gateway::start(
        lab,
        &Gateway::web(&[0, 1]),
        &[("--snat-ports", "40000-44999")],
    );
    let silent = (0..5).map(|app| {
        let pods = (0..1000).map(|pod| Ipv4Addr::from_bits(0x0af5_0001 + app * 1000 + pod).into());
        let it = App::new(&format!("silent-{app}"))
            .addresses([V4.public])
            .pods(pods);
        let it = it.port(Protocol::Tcp, 9000 + app as u16, 80);
        it.spec("healthCheck", json!({"timeout": "1m"})).yaml()
    });
    gateway.apply(&(web.yaml() + &silent.collect::<String>()));
    let descriptors = format!("/proc/{}/fd", gateway.agent.process().id());
    let open = || fs::read_dir(&descriptors).unwrap().count();
    eventually("the probes hang", || {
        (open() > 128).then_some(()).ok_or_else(open)
    });

    refuse(&gateway.lab.pods[0]);
    wait_for_failures(&gateway.agent, "web", 2);
    assert!(open() < 2300, "{}", open());
    let hanging = &gateway.agent.status_of("silent-0")["nodes"][0]["healthCheck"];
    assert_eq!(
        (&hanging["probed"], &hanging["failed"]),
        (&json!(1000), &json!(0))
    );
    assert_eq!(
        gateway
            .lab
            .node
            .run("ss -Htn state syn-sent sport lt :45000"),
        ""
    );
}
