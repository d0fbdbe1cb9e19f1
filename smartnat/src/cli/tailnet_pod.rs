//! `smartnat egress`, `tailnet-ingress` and `tailnet-gateway`.

use std::process::ExitCode;

use anyhow::Context;

use super::Global;
use crate::tailnet_pod::{self, Command};

pub fn run(command: Command, global: &Global) -> anyhow::Result<ExitCode> {
    tailnet_pod::prepare(command, &global.pin_dir, &global.state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(tailnet_pod::run(
        command,
        &global.pin_dir,
        &global.state_dir,
    ));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
