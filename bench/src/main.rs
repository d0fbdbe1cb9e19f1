//! `cargo xtask bench`. docs/performance.md describes the method.

mod cases;
mod contender;
mod flows;
mod frame;
#[path = "../ebpf/src/layout.rs"]
#[allow(dead_code, reason = "the wire's programs use the rest")]
mod layout;
mod nftables;
mod report;
mod rig;
mod site;
mod threads;
mod trial;

use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::cases::{CASES, Case, Load};
use crate::report::Outcome;
use crate::trial::Trial;

const MOST_DISCARDED: usize = 3;

/// Measures the CPU time that a packet costs smartnat and a peer.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The cases to run; all of them by default
    #[arg(value_name = "CASE", value_parser = PossibleValuesParser::new(
        CASES.map(|case| PossibleValue::new(case.name).help(case.about))
    ))]
    cases: Vec<String>,
    /// Run 3 rounds of 400,000 packets instead of 7 of 2,000,000
    #[arg(long)]
    quick: bool,
    /// Also write the medians to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The object with the wire's programs
    #[arg(long, hide = true)]
    wire: PathBuf,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let chosen = |case: &Case| args.cases.is_empty() || args.cases.iter().any(|n| n == case.name);
    let (mut figures, mut code) = (Vec::new(), ExitCode::SUCCESS);
    // A file that cannot be written should fail before the wait, not after it.
    args.write_json(&figures)?;

    println!("{}", report::header());
    for case in CASES.into_iter().filter(chosen) {
        let outcome = measure(case, &args);
        progress("");
        match outcome {
            Ok(outcome) => {
                println!("{}", outcome.row());
                figures.push(outcome.figures());
                args.write_json(&figures)?;
            }
            Err(error) => {
                eprintln!("{}: {error:#}", case.name);
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

/// The two take turns, so that a change in the machine's load falls on both.
fn measure(case: Case, args: &Args) -> Result<Outcome> {
    let (wanted, packets) = if args.quick {
        (3, 400_000)
    } else {
        (7, 2_000_000)
    };
    let mut sides = [case.ours, case.peer].map(|entry| (entry, None, Vec::new()));
    let mut discarded = 0;
    for number in 1..=wanted {
        for (entry, kept, rounds) in &mut sides {
            let name = entry.contender.name();
            while rounds.len() < number {
                progress(&format!(
                    "{}: {name}, round {number} of {wanted}",
                    case.name
                ));
                let mut trial = kept
                    .take()
                    .map_or_else(|| Trial::start(*entry, &args.wire), Ok)?;
                let round = trial.round(packets)?;
                if entry.load != Load::Opening {
                    *kept = Some(trial);
                }
                if round.counts() {
                    rounds.push(round);
                    continue;
                }
                discarded += 1;
                ensure!(
                    discarded <= MOST_DISCARDED,
                    "{discarded} rounds did not count; in the last, {name} got {} of {} packets right",
                    round.handled,
                    round.sent,
                );
            }
        }
    }
    let [ours, peer] = sides.map(|(_, _, rounds)| rounds);
    Ok(Outcome {
        case,
        ours,
        peer,
        discarded,
    })
}

fn progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}

impl Args {
    fn write_json(&self, figures: &[report::Figures]) -> Result<()> {
        let Some(path) = &self.json else {
            return Ok(());
        };
        let text = serde_json::to_string_pretty(figures)? + "\n";
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}
