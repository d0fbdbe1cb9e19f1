//! `smartnat egress`.

use std::process::ExitCode;

use anyhow::Context;

use super::Global;
use crate::egress_pod::{self, Options};

pub fn run(options: &Options, global: &Global) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(egress_pod::run(options, &global.pin_dir));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
