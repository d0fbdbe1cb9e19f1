//! `smartnat demo`

use std::process::ExitCode;

use serde_json::json;
use smartnat_dataplane::Mode;

use super::output::{Format, Output, print, print_json};
use crate::demo::{self, Event};

#[derive(clap::Args)]
pub struct Args {
    /// Which hook forwards
    #[arg(long, env = "SMARTNAT_MODE", default_value = "xdp", ignore_case = true)]
    mode: Mode,

    /// Show two nodes, and connections that live through the death of one
    #[arg(long, env = "SMARTNAT_DEMO_FAILOVER")]
    failover: bool,

    /// Show a network that admits nothing, published through a gateway by a connector
    #[arg(long, env = "SMARTNAT_DEMO_TUNNEL", conflicts_with = "failover")]
    tunnel: bool,

    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let as_text = matches!(args.output.format, Format::Text);
    let (mut checks, mut passed) = (Vec::new(), true);
    let run = match (args.failover, args.tunnel) {
        (true, _) => demo::failover::run,
        (_, true) => demo::tunnel::run,
        _ => demo::run,
    };
    let status = run(args.mode, &mut |event| {
        let text = match event {
            Event::Text(text) => format!("{text}\n"),
            Event::Check { what, saw, ok } => {
                passed &= ok;
                checks.push(json!({"check": what, "saw": saw, "passed": ok}));
                format!(
                    "  {:<6} {what:<28} {saw}\n",
                    if ok { "ok" } else { "FAILED" }
                )
            }
        };
        if as_text { print(&text) } else { Ok(()) }
    })?;
    match (as_text, passed) {
        (false, _) => print_json(&json!({"passed": passed, "checks": checks, "status": status}))?,
        (true, true) => print("\nThe demo passed, and its namespaces are gone.\n")?,
        (true, false) => print("\nThe demo failed. SMARTNAT_LOG=debug shows the agent's log.\n")?,
    }
    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
