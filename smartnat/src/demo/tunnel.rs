//! Runs a real gateway and a real connector, and reaches servers in a network that admits nothing.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use smartnat_api::kind::Kind;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Mode;

use super::agent::{self, Agent};
use super::failover::wait_until;
use super::network::{ALLOWED, DENIED, HTTPS_PORT, Outbound, POD, PUBLIC};
use super::traffic::{self, Connection, POD_PORT, Pod};
use super::{Event, MANIFESTS, PROTOCOLS, Report, check_root, indented, served, site};

const POOL: &str = include_str!("gateway.yaml");
const TUNNELS: &str = include_str!("home.yaml");
const GATEWAY: &str = "gateway";
const DIRECT_TIMEOUT: Duration = Duration::from_millis(500);

const PICTURE: &str = "\
Three throwaway network namespaces. Nothing can open a connection to the last:

  client                      gateway                    home
  198.51.100.7 (allowed) ---> 203.0.113.10 <--- dials -- 10.244.1.5
  192.0.2.66   (not listed)   agent and edge             connector and servers
";

/// Returns the TCP Tunnel's status at home. The calling thread stays in the demo's namespaces.
pub fn run(mode: Mode, report: &mut Report<'_>) -> Result<Value> {
    check_root("demo --tunnel")?;
    report(Event::Text(PICTURE))?;
    let network = Outbound::build(mode)?;
    let pod = Pod::start(&network.home)?;
    site::serve(&network.home)?;

    agent::prepare("").context("cannot mount the demo's private folders")?;
    network.gateway.join()?;
    let url = format!("{PUBLIC}:{HTTPS_PORT}");
    let flags = ["--account", "home", "--name", "demo", "--url", &url];
    let (key, account) = agent::create_key(GATEWAY, &flags)?;
    report(Event::Text(&format!(
        "The gateway has a pool with an edge, and the TunnelAccount that this printed:\n\n  \
         {GATEWAY}$ smartnat key create {}\n",
        flags.join(" ")
    )))?;
    agent::configure(&format!("{POOL}---\n{account}\n"))?;
    let gateway = Agent::start(GATEWAY, mode, &[])?;
    let edge = gateway.start_edge()?;

    report(Event::Text(
        "At home, `smartnat connect` runs these Tunnels with the key:\n",
    ))?;
    report(Event::Text(&indented(TUNNELS)))?;
    network.home.join()?;
    let connector = Agent::start_connector(&key, &home_manifests())?;
    wait_until("the Tunnels are ready", || {
        let list = connector.list()?;
        let mut tunnels = list.of_kind(Kind::Tunnel);
        Ok(tunnels.all(|it| it["status"]["conditions"][0]["status"] == "True"))
    })?;

    report(Event::Text("Real sockets:\n"))?;
    try_directly(report, &network)?;
    let (code, client) = site::get(&network.client, ALLOWED, site::HOST)?;
    report(Event::Check {
        what: &format!("GET {}", site::HOST),
        saw: &format!("{code}, and the server saw {client}"),
        ok: code == "200" && client == ALLOWED.to_string(),
    })?;
    // They stay open, for `status` to show.
    let mut streams = Vec::new();
    for protocol in PROTOCOLS {
        let port = status_of(&connector, protocol)?["ports"][0]["port"].as_u64();
        let port = u16::try_from(port.context("the Tunnel has no port")?)?;
        let echo = |source| Connection::open_at(&network.client, protocol, source, port)?.echo();
        let (outcome, success) = (echo(ALLOWED), format!("served from home, on port {port}"));
        served(
            report,
            &format!("{protocol} from {ALLOWED}"),
            &outcome,
            &success,
        )?;
        streams.push(outcome);

        let before = pod.requests();
        let ok = echo(DENIED).is_err_and(|it| traffic::is_silence(&it)) && pod.requests() == before;
        report(Event::Check {
            what: &format!("{protocol} from {DENIED}"),
            saw: if ok {
                "no answer: the gateway's kernel dropped it"
            } else {
                "it was not ignored"
            },
            ok,
        })?;
    }

    let text = format!(
        "\n{GATEWAY}$ smartnat status\n{}",
        gateway.output("status", &[])?
    );
    report(Event::Text(
        indented(&text).replace("  \n", "\n").trim_end(),
    ))?;
    let status = status_of(&connector, Protocol::Tcp)?;
    // No process is to log another's death.
    connector.freeze()?;
    gateway.freeze()?;
    drop(edge);
    Ok(status)
}

/// The Tunnels, with the Services of the first demo.
fn home_manifests() -> String {
    let documents = MANIFESTS
        .split("---\n")
        .chain(site::MANIFESTS.split("---\n"));
    let backends = documents.filter(|it| !it.contains(smartnat_api::API_VERSION));
    Vec::from_iter([TUNNELS].into_iter().chain(backends)).join("---\n")
}

fn try_directly(report: &mut Report<'_>, network: &Outbound) -> Result<()> {
    let server = SocketAddr::from((POD, POD_PORT));
    for (name, from) in [("client", &network.client), (GATEWAY, &network.gateway)] {
        let ok = from
            .enter(|| TcpStream::connect_timeout(&server, DIRECT_TIMEOUT))
            .is_err();
        report(Event::Check {
            what: &format!("{name} to {server}"),
            saw: if ok {
                "cannot connect directly"
            } else {
                "it was admitted"
            },
            ok,
        })?;
    }
    Ok(())
}

fn status_of(connector: &Agent, protocol: Protocol) -> Result<Value> {
    let (list, name) = (connector.list()?, format!("echo-{protocol}"));
    let tunnel = list
        .of_kind(Kind::Tunnel)
        .find(|it| it["metadata"]["name"] == *name);
    Ok(tunnel.context("the connector has no such Tunnel")?["status"].clone())
}
