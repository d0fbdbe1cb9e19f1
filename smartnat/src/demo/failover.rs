//! Runs two real agents, and cuts off the one that has the address while streams pass through it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use smartnat_dataplane::Mode;

use super::agent::{self, Agent};
use super::network::{ALLOWED, NODES, PUBLIC, Pair, beside};
use super::traffic::{Connection, Pod};
use super::{Event, MANIFESTS, PROTOCOLS, Report, check_root, indented};
use crate::failover::{View, has_standby, is_owner};

const POOL: &str = include_str!("pool.yaml");
const KEY: &str = "/run/peer.key";
const TIMEOUT: Duration = Duration::from_secs(60);
/// How many echoes each stream needs once the owner is gone.
const ECHOES_AFTER: u32 = 100;

const PICTURE: &str = "\
Four throwaway network namespaces:

                        +-- nat-1 --+
  client ---- switch ---+           +--- switch ---- pod
  198.51.100.7          +-- nat-2 --+                10.244.1.5:7
                      203.0.113.10:8080
";

/// Returns the Mapping's status on the survivor. The calling thread stays in a node's namespaces.
pub fn run(mode: Mode, report: &mut Report<'_>) -> Result<Value> {
    check_root("demo --failover")?;
    report(Event::Text(PICTURE))?;
    let network = Pair::build(mode)?;
    let pod = Pod::start(&network.pod)?;
    report(Event::Text("Both agents run this pool, and a Mapping:\n"))?;
    report(Event::Text(&indented(POOL)))?;
    let [owner, standby] = start_agents(&network, mode)?;
    show_addresses(report, &standby)?;

    let mut streams = Vec::new();
    for protocol in PROTOCOLS {
        let opened = Connection::open(&network.client, protocol, ALLOWED);
        let opened = opened.and_then(Connection::echo);
        streams.push(opened.with_context(|| format!("{protocol} is not served"))?);
    }
    wait_until("the standby has copied the flows", || {
        Ok(standby.flows()? as usize >= PROTOCOLS.len())
    })?;
    let dead = owner.name();
    report(Event::Text(&format!(
        "A TCP and a UDP stream run. {dead} now loses its agent and both cables:\n"
    )))?;
    let gaps = stream_through(streams, || {
        drop(owner);
        network.cut(dead)
    })?;
    for (protocol, gap) in PROTOCOLS.iter().zip(gaps) {
        let (what, ok) = (format!("the {protocol} stream"), gap.is_ok());
        let saw = match gap {
            Ok(gap) => format!("goes on; its longest gap was {} ms", gap.as_millis()),
            Err(error) => error.to_string(),
        };
        report(Event::Check {
            what: &what,
            saw: &saw,
            ok,
        })?;
    }
    let senders: Vec<_> = pod.senders().iter().map(ToString::to_string).collect();
    report(Event::Check {
        what: "its source, as the pod saw",
        saw: &senders.join(", then "),
        ok: senders.len() == 1,
    })?;
    let outcome = Connection::open(&network.client, PROTOCOLS[0], ALLOWED);
    let success = format!("served through {}", standby.name());
    let outcome = outcome.and_then(Connection::echo);
    super::served(report, "a new connection", &outcome, &success)?;
    report(Event::Text(""))?;
    show_addresses(report, &standby)?;
    standby.status()
}

/// Returns the address's owner and its standby, once a failover would work.
fn start_agents(network: &Pair, mode: Mode) -> Result<[Agent; 2]> {
    agent::prepare(&format!("{MANIFESTS}---\n{POOL}"))
        .context("cannot mount the demo's private folders")?;
    let mut key = [0; 32];
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut key)?;
    fs::write(KEY, key)?;
    let peers = NODES.map(|(_, host)| beside(PUBLIC, host).to_string());
    let flags = ["--peers", &peers.join(","), "--peer-key-file", KEY];
    let start = |index: usize| {
        network.nodes[index].join()?;
        Agent::start(NODES[index].0, mode, &flags)
    };
    let mut agents = [start(0)?, start(1)?];
    let is_redundant = |view: View| {
        let addresses = &view.ownership.addresses;
        let has_home = |public, node| view.home(node, PUBLIC.into(), public).is_some();
        let public = addresses.get(&PUBLIC.into());
        public.is_some_and(|it| NODES.iter().all(|(node, _)| has_home(it, node)))
            && (addresses.values()).all(|it| has_standby(it) && it.owners.len() == 1)
    };
    wait_until("each address has an owner and a standby", || {
        Ok(is_redundant(agents[0].view()?) && is_redundant(agents[1].view()?))
    })?;
    let addresses = agents[1].view()?.ownership.addresses;
    if (addresses.get(&PUBLIC.into())).is_some_and(|it| is_owner(it, agents[1].name())) {
        agents.reverse();
    }
    Ok(agents)
}

/// Keeps the streams busy from before `event` until well after it, and gives each one's longest gap.
fn stream_through(
    streams: Vec<Connection>,
    event: impl FnOnce() -> io::Result<()>,
) -> Result<Vec<io::Result<Duration>>> {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let (started, has_started) = std::sync::mpsc::channel::<()>();
        let start = |stream: Connection| {
            let (mut started, mut after) = (Some(started.clone()), 0);
            scope.spawn(move || {
                stream.stream(|| {
                    drop(started.take());
                    after += u32::from(is_over.load(Ordering::SeqCst));
                    after < ECHOES_AFTER
                })
            })
        };
        let threads: Vec<_> = streams.into_iter().map(start).collect();
        // The channel closes once each stream has had an echo, or has failed.
        drop(started);
        let _ = has_started.recv();
        let outcome = event();
        is_over.store(true, Ordering::SeqCst);
        outcome.context("cannot cut the node off")?;
        let join = |it: thread::ScopedJoinHandle<_>| it.join().or(Err(anyhow!("a stream broke")));
        threads.into_iter().map(join).collect()
    })
}

fn show_addresses(report: &mut Report<'_>, agent: &Agent) -> Result<()> {
    let table = agent.output("addresses", &[])?;
    let text = format!("{}$ smartnat addresses\n{table}", agent.name());
    report(Event::Text(&indented(&text)))
}

pub(super) fn wait_until(what: &str, holds: impl Fn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while !holds()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
