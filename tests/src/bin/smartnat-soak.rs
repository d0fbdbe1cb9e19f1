//! `cargo xtask soak`

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};
use smartnat_tests::{Announce, FailoverSoak, Mode, Soak};

/// Runs traffic through the agent under a flood, edits, pod churn, kills and API server restarts.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Args {
    /// How long it runs
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Numbered streams: TCP and UDP, IPv4 and IPv6, in equal parts
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(4..=10_000))]
    streams: u16,
    /// Picks the edits and the moments of the kills [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The agent's --mode
    #[arg(long, default_value = "xdp")]
    mode: Mode,
    /// Kill, drain and partition three nodes instead, which announce their addresses in this way
    #[arg(long, value_name = "METHOD")]
    failover: Option<Announce>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (duration, streams) = (Duration::from_secs(60 * args.minutes), args.streams.into());
    let (mode, seed) = (
        args.mode,
        args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)),
    );
    println!(
        "--minutes {} --mode {} --seed {seed}",
        args.minutes,
        mode.name()
    );
    let (failures, absent) = if let Some(announce) = args.failover {
        let soak = FailoverSoak {
            announce,
            duration,
            streams,
            seed,
            mode,
        };
        let figures = soak.run();
        print!("{figures}");
        let absent = "reset, stall, corrupt byte, changed source port, or denied packet at a pod";
        (figures.failures(), absent)
    } else {
        let soak = Soak {
            duration,
            streams,
            seed,
            mode,
        };
        let figures = soak.run();
        print!("{figures}");
        let absent = "reset, corrupt byte, gap, denied packet at a pod, or growth";
        (figures.failures(), absent)
    };
    if failures.is_empty() {
        println!("passed: no {absent}");
        return ExitCode::SUCCESS;
    }
    eprintln!("failed: {}", failures.join("; "));
    ExitCode::FAILURE
}
