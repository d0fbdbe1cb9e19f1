//! A NAT gateway for Kubernetes that forwards in XDP and TC.

mod accounts;
mod agent;
mod cleanup_nodes;
mod cli;
mod connect;
mod demo;
mod doctor;
mod edge;
mod explain;
mod failover;
mod link;
mod logging;
mod metrics;
mod netfilter;
mod pod_view;
mod supervisor;
mod tailnet_pod;
mod text;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::read();
    let log_format = cli.log_format();
    logging::init(log_format);
    cli.run().unwrap_or_else(|error| {
        logging::fatal(log_format, &error);
        ExitCode::FAILURE
    })
}
