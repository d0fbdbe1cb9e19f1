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
    with_workers(options.workers, edge::run(options, &global.state_dir))
}

/// Runs a proxy on so many threads. The default is one for each CPU.
pub fn with_workers(
    workers: Option<u16>,
    main: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    let cpus = || available_parallelism().map_or(1, usize::from);
    let mut runtime = match workers.map_or_else(cpus, usize::from) {
        // It has no work stealing to pay for.
        1 => Builder::new_current_thread(),
        workers => {
            let mut runtime = Builder::new_multi_thread();
            runtime.worker_threads(workers);
            runtime
        }
    };
    let runtime = (runtime.enable_all().build()).context("cannot start the runtime")?;
    let result = runtime.block_on(main);
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
