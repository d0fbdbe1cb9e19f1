//! `trace` shows what the programs saw, in both hooks.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use smartnat_tests::{
    Agent, Config, Folder, Gateway, Lab, Mode, Packet, Process, Protocol, Run, Tap, V4, V6,
    eventually_eq,
};

use super::{outcome, pools};

pub struct Trace {
    process: Process,
    _folder: Folder,
}

impl Trace {
    /// Returns once the programs trace.
    pub fn start(agent: &Agent, flags: &str) -> Self {
        let (folder, mut command) = (Folder::scratch(), agent.command("trace"));
        command.args(flags.split_whitespace());
        let log = folder.join("trace.log");
        let mut process = Process::spawn(command, &log);
        process.wait_until("it traces", || {
            let text = fs::read_to_string(&log).unwrap();
            text.starts_with("Tracing").then_some(()).ok_or(text)
        });
        Self {
            process,
            _folder: folder,
        }
    }

    pub fn end(&mut self) -> String {
        self.process.signal(Signal::SIGINT);
        assert!(self.process.wait().success());
        println!("{}", self.process.log());
        self.process.log()
    }

    fn events(&mut self) -> Vec<Value> {
        let log = self.end();
        let lines = log.lines().filter(|line| line.starts_with('{'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn drops_and_new_flows_are_shown_and_tshark_reads_their_packets() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let (lab, folder) = (&gateway.lab, Folder::scratch());
        let pcap = folder.join("trace.pcapng");
        let mut trace = Trace::start(
            &gateway.agent,
            &format!("-o json --pcap {}", pcap.display()),
        );
        let (code, refusal) = outcome(&gateway.agent, "trace --duration 1s");
        assert!(
            code == 1 && refusal.contains("another `smartnat trace`"),
            "{refusal}"
        );

        let hook = if lab.mode == Mode::Xdp { "xdp" } else { "tc" };
        let (mut expected, mut rows) = (Vec::new(), Vec::new());
        for (count, family) in (1..).zip([V4, V6]) {
            let flow = lab
                .from(family.allowed)
                .source_port(4000)
                .udp(Gateway::at(family))
                .unwrap();
            (0..3).for_each(|_| flow.echo(b"hello").unwrap());
            let peer = gateway.servers[0].peers().pop();
            expected.push(json!([
                "new",
                null,
                flow.socket.local_addr().unwrap(),
                peer
            ]));
            let flow = lab
                .from(family.denied)
                .source_port(4000)
                .udp(Gateway::at(family))
                .unwrap();
            flow.socket.send(&[7; 1000]).unwrap();
            expected.push(json!([
                "drop",
                "SourceDenied",
                flow.socket.local_addr().unwrap(),
                null
            ]));
            eventually_eq("the drops", count, || {
                gateway.maps().counters("web").dropped.source_denied
            });

            let (header, place) = (
                if count == 1 { 28 } else { 48 },
                format!("Mapping/default/web on ext0 in {hook}"),
            );
            rows.push(format!(
                "{} 8000 {} new {place}",
                family.allowed,
                header + 5
            ));
            rows.push(format!(
                "{} 8000 {} SourceDenied {place}",
                family.denied,
                header + 1000
            ));
        }
        let events = trace.events();
        let essence =
            |event: &Value| json!(["event", "reason", "source", "sourceNat"].map(|it| &event[it]));
        assert_eq!(Vec::from_iter(events.iter().map(essence)), expected);
        assert_eq!(events[0]["backend"], "10.244.1.5:80");

        let mut tshark = Command::new("tshark");
        tshark.args(["-n", "-T", "fields", "-r"]).arg(&pcap);
        for field in [
            "ip.src",
            "ipv6.src",
            "udp.dstport",
            "frame.len",
            "frame.comment",
        ] {
            tshark.args(["-e", field]);
        }
        assert_eq!(
            Vec::from_iter(tshark.run().lines().map(super::unwrapped)),
            rows
        );
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn filters_pick_events_and_a_flood_is_counted_as_lost() {
    const FLOOD: u64 = 5000;
    let lab = Lab::new(Mode::Auto);
    let config = Config::new(&(Gateway::web(&[0]).yaml() + &pools()));
    let agent = lab
        .agent()
        .config(&config)
        .flag("--max-flows", "1024")
        .start();
    let (tap, _servers) = (Tap::new(&lab), lab.serve(Gateway::POD));
    let denied = Packet::first(Protocol::Tcp, (V4.denied, 1), Gateway::at(V4)).ip();
    // Its answer shows that the packets before it have been judged.
    let open_flow = || lab.ask(Protocol::Udp, V6.allowed, Gateway::at(V6)).unwrap();

    for (filter, expected) in [
        ("", &["SourceDenied", "UnmappedPort", "new"][..]),
        ("--only drops", &["SourceDenied", "UnmappedPort"]),
        ("--only new,unmappedport", &["UnmappedPort", "new"]),
        ("--object node", &["UnmappedPort"]),
        ("--object web", &["SourceDenied", "new"]),
        ("--from 192.0.2.64/30", &["SourceDenied"]),
        ("--to 2001:db8::/64", &["new"]),
        ("--port 8000 --protocol tcp", &["SourceDenied"]),
        ("--count 1", &["SourceDenied"]),
    ] {
        let mut trace = Trace::start(&agent, filter);
        tap.send(&denied);
        tap.send(&Packet::first(Protocol::Tcp, (V4.allowed, 1), (V4.other_public, 22)).ip());
        open_flow();
        let log = trace.end();
        let events = log.lines().filter(|line| line.contains(" > "));
        let seen: Vec<_> = events.map(|line| line.split(' ').nth(1).unwrap()).collect();
        assert_eq!(seen, expected, "with {filter}");
    }

    // The next reader takes over from one that was killed, and sees none of its events.
    let mut killed = Trace::start(&agent, "");
    killed.process.kill();
    tap.send(&denied);
    let mut trace = Trace::start(&agent, "-o json --rate 1 --only drops");
    (0..FLOOD).for_each(|_| tap.send(&denied));
    open_flow();
    let events = trace.events();
    let shown = events
        .iter()
        .filter(|event| event["event"] == "drop")
        .count() as u64;
    let lost: u64 = events
        .iter()
        .filter_map(|event| event["count"].as_u64())
        .sum();
    assert!(shown > 0 && lost > 0);
    assert_eq!(shown + lost, FLOOD);
}
