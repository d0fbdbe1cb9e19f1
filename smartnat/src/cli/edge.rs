//! `smartnat edge`.

use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::Context;
use tokio::runtime::Builder;

use super::Global;
use crate::edge::{self, Options};

pub fn run(options: &Options, global: &Global) -> anyhow::Result<ExitCode> {
    if options.check_ready {
        let is_ready = options.ready_file.as_ref().is_some_and(|it| it.exists());
        if !is_ready {
            eprintln!("the edge is not ready; see its log");
        }
        return Ok(ExitCode::from(u8::from(!is_ready)));
    }
    let cpus = || available_parallelism().map_or(1, usize::from);
    let mut runtime = match options.workers.map_or_else(cpus, usize::from) {
        // It has no work stealing to pay for.
        1 => Builder::new_current_thread(),
        workers => {
            let mut runtime = Builder::new_multi_thread();
            runtime.worker_threads(workers);
            runtime
        }
    };
    let runtime = (runtime.enable_all().build()).context("cannot start the runtime")?;
    let result = runtime.block_on(edge::run(options, &global.state_dir));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
