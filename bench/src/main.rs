//! `cargo xtask bench`. docs/performance.md describes the method.

mod cases;
mod contender;
mod edge;
mod failover;
mod footprint;
mod network;
mod nftables;
mod packets;
mod probes;
mod report;
mod return_path;
mod rounds;
mod site;
mod sockets;
mod standby;
mod tailnet;
mod threads;
mod tunnel;
mod tunnel_load;
mod updates;
mod web_load;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::cases::{CASES, Case, FAR, FAR_WITH_LOSS, Method};
use crate::packets::Packets;
use crate::report::Outcome;
use crate::rounds::{in_turn, progress};
use crate::sockets::Sockets;
use crate::updates::Stage;

/// Measures smartnat beside a peer.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The cases to run; all of them by default
    #[arg(value_name = "CASE", value_parser = case_names())]
    cases: Vec<String>,
    /// Run 3 short rounds instead of 7
    #[arg(long)]
    quick: bool,
    /// Measure against this smartnat binary, in place of each case's peer
    #[arg(long, value_name = "BINARY", value_parser = binary)]
    baseline: Option<&'static Path>,
    /// Run only these contenders in the tunnel's cases
    #[arg(long, value_name = "CONTENDER", value_delimiter = ',')]
    only: Vec<tunnel::Contender>,
    /// Also write the medians to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The object with the wire's programs, which the tunnel's cases do without
    #[arg(long, hide = true)]
    wire: Option<PathBuf>,
}

struct Bench {
    args: Args,
    stage: Option<Stage>,
    /// Figures that have no peer.
    notes: Vec<String>,
}

type Notes = fn(&Args) -> Result<Vec<String>>;

/// The cases that have no row in the table.
const PEERLESS: [(&str, &str, Notes); 6] = [
    (
        footprint::NAME,
        "map memory, idle CPU and the verifier's work",
        |args| footprint::measure(args.wire(), args.quick),
    ),
    (
        probes::NAME,
        "the CPU for 5,000 health checks, against HAProxy",
        |args| probes::measure(args.quick),
    ),
    (
        edge::routes::FILES,
        "a new route among 5,000 in files, their memory, and that of idle connections",
        |args| edge::routes::from_files(args.quick),
    ),
    (
        edge::routes::CLUSTER,
        "a new route among 5,000 on a cluster, and their memory",
        |args| edge::routes::on_cluster(args.quick),
    ),
    (
        tunnel::idle::NAME,
        "the gateway's memory with 1,000 idle connectors",
        |args| tunnel::idle::measure(&args.only, args.quick),
    ),
    (
        tailnet::NAME,
        "the CPU of a TailnetIngress's L4 expose, against the bare tunnel",
        |args| tailnet::measure(args.quick),
    ),
];

fn main() -> Result<ExitCode> {
    let mut bench = Bench {
        args: Args::parse(),
        stage: None,
        notes: Vec::new(),
    };
    let (mut figures, mut code) = (Vec::new(), ExitCode::SUCCESS);
    let mut fail = |name: &str, error: anyhow::Error| {
        eprintln!("{name}: {error:#}");
        code = ExitCode::FAILURE;
    };
    // A file that cannot be written should fail before the wait, not after it.
    bench.args.write_json(&figures)?;

    if CASES.iter().any(|case| bench.args.has(case.name)) {
        println!("{}", report::header());
    }
    for case in CASES {
        if !bench.args.has(case.name) {
            continue;
        }
        let case = bench.args.baseline.map_or(case, |it| case.against(it));
        let outcome = bench.measure(case);
        progress("");
        match outcome {
            Ok(None) => {}
            Ok(Some(outcome)) => {
                println!("{}", outcome.row());
                figures.push(outcome.figures());
                bench.args.write_json(&figures)?;
            }
            Err(error) => fail(case.name, error),
        }
    }
    bench.stage = None;
    for (name, _, measure) in PEERLESS {
        if bench.args.has(name) {
            let lines = measure(&bench.args);
            progress("");
            match lines {
                Ok(lines) => bench.notes.extend(lines),
                Err(error) => fail(name, error),
            }
        }
    }
    if !bench.notes.is_empty() {
        println!("\n{}", bench.notes.join("\n"));
    }
    let args = &bench.args;
    for (name, error) in failover::run(args.wire(), args.quick, |name| args.has(name)) {
        fail(name, error);
    }
    Ok(code)
}

impl Bench {
    /// `None` if `--only` leaves out one side of the row.
    fn measure(&mut self, case: Case) -> Result<Option<Outcome>> {
        let Args { quick, only, .. } = &self.args;
        let rounds = if *quick { 3 } else { 7 };
        let [ours, peer] = match case.method {
            Method::Packets(entries) => in_turn(
                case.name,
                rounds,
                entries.map(|it| Packets::new(it, self.args.wire(), *quick)),
            )?,
            Method::Sockets(work, contenders) => {
                let [ours, peer] = contenders.map(|it| Sockets::start(it, work, *quick));
                in_turn(case.name, rounds, [ours?, peer?])?
            }
            Method::Proxies { work, baseline } => {
                let (series, note) = edge::measure(case.name, work, baseline, rounds, *quick)?;
                self.notes.extend(note);
                series
            }
            Method::Tunnels { work, baseline } => {
                let (row, lines) = tunnel::measure(case.name, work, baseline, only, *quick)?;
                self.notes.extend(lines);
                let Some(series) = row else {
                    return Ok(None);
                };
                series
            }
            Method::Updates { objects, baseline } => {
                let stage = self.stage.take().map_or_else(Stage::start, Ok)?;
                let stage = self.stage.insert(stage);
                if let Some(baseline) = baseline {
                    let [ours, peer] = stage.compare(case.name, objects, rounds, baseline)?;
                    self.notes.extend(ours.notes(objects, ""));
                    self.notes.extend(peer.notes(objects, "baseline: "));
                    [ours.slices, peer.slices]
                } else {
                    let peer = stage.fastest_kube_proxy(case.name, rounds)?;
                    let ours = stage.smartnat(case.name, objects, rounds, None)?;
                    self.notes.extend(ours.notes(objects, ""));
                    [ours.slices, peer]
                }
            }
        };
        Ok(Some(Outcome { case, ours, peer }))
    }
}

/// The path is leaked, so that the cases can stay `Copy`.
fn binary(text: &str) -> std::io::Result<&'static Path> {
    Ok(fs::canonicalize(text)?.leak())
}

fn case_names() -> PossibleValuesParser {
    let cases = CASES.iter().map(|case| (case.name, case.about));
    let others = PEERLESS.map(|(name, about, _)| (name, about));
    let others = others.into_iter().chain([
        (tunnel::NAME, "all of the tunnel's cases"),
        (failover::NAME, "all of the following"),
    ]);
    let parts = failover::PARTS.map(|(name, about, _)| (name, about));
    let all = cases.chain(others).chain(parts);
    PossibleValuesParser::new(all.map(|(name, about)| PossibleValue::new(name).help(about)))
}

impl Args {
    fn has(&self, case: &str) -> bool {
        let selects = |name: &str| match name {
            tunnel::NAME => case.starts_with(name),
            FAR => case == FAR || case == FAR_WITH_LOSS,
            _ => case == name,
        };
        self.cases.is_empty() || self.cases.iter().any(|name| selects(name))
    }

    /// Without the flag, a case that needs the object fails to open it.
    fn wire(&self) -> &Path {
        self.wire.as_deref().unwrap_or(Path::new(""))
    }

    fn write_json(&self, figures: &[report::Figures]) -> Result<()> {
        let Some(path) = &self.json else {
            return Ok(());
        };
        let text = serde_json::to_string_pretty(figures)? + "\n";
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}
