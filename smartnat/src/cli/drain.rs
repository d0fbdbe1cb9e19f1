//! `smartnat drain` and `smartnat undrain`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use smartnat_api::values;
use smartnat_core::ownership::{Ownership, PeerState};

use super::Global;
use super::layout::{notes, sections};
use super::output::{Format, Output, print, print_json};
use crate::agent::socket::{self, Request};
use crate::failover::{candidates, is_owner, show_nodes, why_no_standby};
use crate::text::show_some;

const PAUSE: Duration = Duration::from_millis(50);
/// How long no node may be able to take over before that counts as the answer. Peers' reports lag.
const SETTLING: Duration = Duration::from_secs(2);
const STAYS: &str = "The node stays drained until `smartnat undrain`";

#[derive(clap::Args)]
pub struct Args {
    /// How long to wait for other nodes to take over
    #[arg(long, env = "SMARTNAT_DRAIN_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "60s", value_parser = values::duration)]
    timeout: Duration,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct UndrainArgs {
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Progress {
    /// The addresses that this node has given up, with the nodes that announce them now.
    moved: BTreeMap<IpAddr, Vec<String>>,
    /// Those that it still announces, with the reason.
    kept: BTreeMap<IpAddr, String>,
    /// Waiting may move more.
    #[serde(skip)]
    has_prospect: bool,
}

pub fn drain(args: &Args, global: &Global) -> Result<ExitCode> {
    let ask = |request| socket::ask_view(&global.state_dir, request).map(|it| it.ownership);
    let (before, started) = (ask(Request::Ownership)?, Instant::now());
    let (mut now, mut last_prospect) = (ask(Request::Drain)?, started);
    let (progress, failure) = loop {
        if now.local.drain.is_none() {
            bail!("`smartnat undrain` was run meanwhile");
        }
        let progress = Progress::between(&before, &now);
        if progress.has_prospect {
            last_prospect = Instant::now();
        }
        let is_late = started.elapsed() >= args.timeout;
        if progress.kept.is_empty() {
            break (progress, None);
        } else if is_late && progress.has_prospect {
            break (progress, Some("--timeout passed before other nodes took"));
        } else if is_late || last_prospect.elapsed() >= SETTLING {
            break (progress, Some("no other node can take"));
        }
        sleep(PAUSE);
        now = ask(Request::Ownership).context("the drain is stored, but its end was not seen")?;
    };
    match args.output.format {
        Format::Text => print(&progress.text())?,
        Format::Json => print_json(&progress)?,
    }
    if let Some(failure) = failure {
        let kept = show_some(progress.kept.keys());
        bail!("{failure} {kept}, so stopping this node would cut clients off. {STAYS}");
    }
    Ok(ExitCode::SUCCESS)
}

pub fn undrain(args: &UndrainArgs, global: &Global) -> Result<ExitCode> {
    let view = socket::ask_view(&global.state_dir, Request::Undrain)?;
    let is_cordoned = view.ownership.local.drain.is_some();
    match (args.output.format, is_cordoned) {
        (Format::Json, _) => print_json(&view.flat())?,
        (Format::Text, false) => print("This node may announce addresses again.\n")?,
        (Format::Text, true) => {}
    }
    if is_cordoned {
        bail!(
            "the node is still drained, since its Node is cordoned or excluded from load \
             balancers; run `kubectl uncordon`, or remove that label"
        );
    }
    Ok(ExitCode::SUCCESS)
}

impl Progress {
    fn between(before: &Ownership, now: &Ownership) -> Self {
        let this = now.local.name.as_str();
        let is_peer_coming = now.peers.iter().any(|peer| {
            let member = peer.member.as_ref();
            member.is_none_or(|it| it.drain.is_none())
                && match peer.state {
                    PeerState::Up => member.is_none_or(|it| !it.synced),
                    PeerState::Restarting => true,
                    PeerState::NoAgent | PeerState::Down => false,
                }
        });
        let mut progress = Self::default();
        for (ip, address) in &now.addresses {
            let was_here = (before.addresses.get(ip)).is_some_and(|it| is_owner(it, this));
            if is_owner(address, this) {
                let mut others = candidates(address);
                others.remove(this);
                progress.has_prospect |= is_peer_coming || !others.is_empty();
                let why = match others.is_empty() {
                    true => why_no_standby(now, address),
                    false => format!("it is waiting for {}", show_nodes(others)),
                };
                progress.kept.insert(*ip, why);
            } else if was_here {
                let owners = address.owners.iter().map(|it| it.node.clone());
                progress.moved.insert(*ip, owners.collect());
            }
        }
        progress
    }

    fn text(&self) -> String {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (ip, owners) in &self.moved {
            let owners = match owners.is_empty() {
                true => "no node".into(),
                false => show_nodes(owners),
            };
            let group = groups.entry(("moved", format!("to {owners}")));
            group.or_default().push(ip);
        }
        for (ip, why) in &self.kept {
            let group = groups.entry(("KEPT", format!("because {why}")));
            group.or_default().push(ip);
        }
        let rows = (groups.into_iter())
            .map(|((what, how), ips)| [what.into(), format!("{} {how}", show_some(ips))]);
        let verdict = match self.kept.is_empty() {
            true => format!("Nothing is announced here. {STAYS}."),
            false => String::new(),
        };
        sections([notes(rows), verdict])
    }
}
