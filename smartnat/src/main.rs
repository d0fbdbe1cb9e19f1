//! A NAT gateway for Kubernetes that forwards in XDP and TC.

mod agent;
mod api;
mod cli;
mod compile;
mod convert;
mod dataplane;
mod demo;
mod inspect;
mod kube_spec;
mod logging;
mod manifest;
mod source;
mod state;
mod status;
mod tailnet;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::read();
    let log_format = cli.log_format();
    logging::init(log_format);
    cli.run().unwrap_or_else(|error| {
        logging::last_words(log_format, &error);
        ExitCode::FAILURE
    })
}
