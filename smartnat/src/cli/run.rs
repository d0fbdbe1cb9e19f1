//! `smartnat run`.

use std::process::ExitCode;

use anyhow::Context;

use super::{Global, go_variables};
use crate::agent::{self, Options, Role};

pub fn run(options: &Options, global: &Global) -> anyhow::Result<ExitCode> {
    let other_role = match options.role {
        Role::Controller => Some("controller"),
        Role::Return => Some("return"),
        Role::All | Role::Agent => None,
    };
    if let Some(role) = other_role.filter(|_| options.config.is_some()) {
        eprintln!("error: --role {role} has nothing to do with --config; leave out one");
        return Ok(ExitCode::from(2));
    }
    go_variables::log_unneeded();
    // The loop runs on this thread, and the workers only decode and send. More of them would
    // cost memory on large hosts and gain nothing.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(agent::run(options, &global.pin_dir, &global.state_dir));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
