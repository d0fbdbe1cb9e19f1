//! A NAT gateway for Kubernetes that forwards in XDP and TC.

mod agent;
mod api;
mod cli;
mod compile;
mod convert;
mod dataplane;
mod demo;
mod kube_spec;
mod manifest;
mod source;
mod state;
mod status;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

/// The Kubernetes client logs failures that smartnat reports itself, with a remedy.
const DEFAULT_LOG: &str = "warn,smartnat=info,kube_client=off,kube_runtime=off";

fn main() -> ExitCode {
    let cli = cli::Cli::read();
    init_logging();
    cli.run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn init_logging() {
    let filter = std::env::var("SMARTNAT_LOG").ok();
    let filter = filter.filter(|filter| !filter.trim().is_empty());
    let filter = filter
        .or_else(|| cli::go_variables::wants_debug().then(|| DEFAULT_LOG.replace("info", "debug")));
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter.as_deref().unwrap_or(DEFAULT_LOG)))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(filter.is_some())
        .init();
}
