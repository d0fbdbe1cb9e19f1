//! `cargo xtask`: builds, checks and measures smartnat.

mod ebpf;
mod setup;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::setup::bpf::Toolchain;

/// Builds, checks and measures smartnat. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install every tool that the other tasks need
    Setup,
    /// Rebuild the eBPF object that the agent embeds
    BuildEbpf,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Setup => setup::everything(),
        Task::BuildEbpf => ebpf::write(&Toolchain::ensure()?),
    }
}
