//! `smartnat connect`.

use std::process::ExitCode;

use super::Global;
use super::edge::with_workers;
use crate::connect::{self, Options};

pub fn run(options: &Options, global: &Global) -> anyhow::Result<ExitCode> {
    with_workers(options.workers, connect::run(options, &global.state_dir))
}
