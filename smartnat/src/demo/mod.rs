//! Runs the real agent between a client and a pod, in namespaces that end with this process.

mod agent;
pub mod failover;
mod network;
mod site;
mod sys;
mod traffic;
pub mod tunnel;

use std::io;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use serde_json::Value;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Mode;

use self::agent::Agent;
use self::network::{ALLOWED, DENIED, Network};
use self::traffic::{Connection, Pod};

const MANIFESTS: &str = include_str!("demo.yaml");
const PROTOCOLS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

const PICTURE: &str = "\
Three throwaway network namespaces:

  client                       node                          pod
  198.51.100.7 (allowed) ----> 203.0.113.10:8080 ----------> 10.244.1.5:7
  192.0.2.66   (not listed)    smartnat                      echo server
";

pub enum Event<'a> {
    Text(&'a str),
    Check {
        what: &'a str,
        saw: &'a str,
        ok: bool,
    },
}

type Report<'a> = dyn FnMut(Event<'_>) -> Result<()> + 'a;

/// Returns the Mapping's status. The calling thread stays in the node's namespaces.
pub fn run(mode: Mode, report: &mut Report<'_>) -> Result<Value> {
    check_root("demo")?;
    report(Event::Text(PICTURE))?;
    let network = Network::build(mode)?;
    let pod = Pod::start(&network.pod)?;
    report(Event::Text("The agent runs this Mapping from a file:\n"))?;
    let mapping = MANIFESTS.split("---").next().unwrap_or_default();
    report(Event::Text(&indented(mapping)))?;
    let manifests = format!("{MANIFESTS}---\n{}", site::MANIFESTS);
    agent::prepare(&manifests).context("cannot mount the demo's private folders")?;
    let agent = Agent::start("demo", mode, &[])?;

    report(Event::Text("Real sockets:\n"))?;
    let connect =
        |protocol: Protocol, source: Ipv4Addr| Connection::open(&network.client, protocol, source);
    let mut stream = None;
    for protocol in PROTOCOLS {
        let outcome = connect(protocol, ALLOWED).and_then(Connection::echo);
        served(
            report,
            &format!("{protocol} from {ALLOWED}"),
            &outcome,
            "served by the pod",
        )?;
        stream = stream.or(outcome.ok());
    }
    for protocol in PROTOCOLS {
        let before = pod.requests();
        let outcome = connect(protocol, DENIED).and_then(Connection::echo);
        let ok =
            outcome.is_err_and(|error| traffic::is_silence(&error)) && pod.requests() == before;
        let saw = if ok {
            "no answer, and the pod saw nothing"
        } else {
            "it was not ignored"
        };
        report(Event::Check {
            what: &format!("{protocol} from {DENIED}"),
            saw,
            ok,
        })?;
    }

    drop(agent);
    let outcome = stream
        .ok_or(io::ErrorKind::NotConnected.into())
        .and_then(Connection::echo);
    served(
        report,
        "after SIGKILL of the agent",
        &outcome,
        "the open connection goes on",
    )?;
    let agent = Agent::start("demo", mode, &[])?;

    let status = agent.status()?;
    show_counters(report, mode, &status["counters"])?;

    report(Event::Text(
        "\n`smartnat edge` serves this hostname on the same address:\n",
    ))?;
    let tunnel = site::MANIFESTS.split("---").next().unwrap_or_default();
    report(Event::Text(&indented(tunnel)))?;
    site::serve(&network.pod)?;
    let _edge = agent.start_edge()?;
    for (what, saw, ok) in site::visit(&network.client)? {
        let (what, saw) = (&*what, &*saw);
        report(Event::Check { what, saw, ok })?;
    }
    Ok(status)
}

fn check_root(command: &str) -> Result<()> {
    let this = std::env::current_exe()?;
    ensure!(
        Uid::effective().is_root(),
        "the demo makes network namespaces, which needs root; run `sudo {} {command}`",
        this.display()
    );
    Ok(())
}

fn served(
    report: &mut Report<'_>,
    what: &str,
    outcome: &io::Result<Connection>,
    success: &str,
) -> Result<()> {
    let saw = outcome
        .as_ref()
        .map_or_else(ToString::to_string, |_| success.to_owned());
    report(Event::Check {
        what,
        saw: &saw,
        ok: outcome.is_ok(),
    })
}

fn show_counters(report: &mut Report<'_>, mode: Mode, counters: &Value) -> Result<()> {
    let count = |pointer: &str| {
        counters
            .pointer(pointer)
            .and_then(Value::as_u64)
            .unwrap_or(0)
    };
    let traffic = |side: &str| {
        let (packets, bytes) = (
            count(&format!("/packets{side}")),
            count(&format!("/bytes{side}")),
        );
        (format!("{packets} packets, {bytes} bytes"), packets > 0)
    };
    let (xdp, tc) = (count("/packetsXdp"), count("/packetsTc"));
    let (flows, denied) = (count("/flowsTotal"), count("/dropped/SourceDenied"));
    let rows = [
        ("to the pod", traffic("In")),
        ("to the client", traffic("Out")),
        (
            "forwarded by",
            (
                format!("XDP {xdp}, TC {tc}"),
                (xdp > tc) == (mode == Mode::Xdp),
            ),
        ),
        (
            "flows",
            (flows.to_string(), flows == PROTOCOLS.len() as u64),
        ),
        (
            "dropped: SourceDenied",
            (
                format!("{denied} packets"),
                denied >= PROTOCOLS.len() as u64,
            ),
        ),
    ];
    report(Event::Text(
        "\nThe Mapping's counters, read by a new agent:\n",
    ))?;
    rows.iter()
        .try_for_each(|(what, (saw, ok))| report(Event::Check { what, saw, ok: *ok }))
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
