//! The long-running process: joins a source, the compiler, the dataplane and status.

pub mod clients;
pub mod cluster;
pub mod edge;
pub mod file_status;
mod files;
pub mod health;
#[cfg(target_env = "gnu")]
pub mod heap;
mod held_ports;
mod local;
mod options;
mod pipeline;
mod probes;
pub mod socket;
mod worker;

use std::path::Path;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

pub use self::options::{Options, Role, node_name, socket_address};
pub use self::probes::STATE_FILES;
use crate::supervisor::Supervisor;

/// Runs until SIGTERM or SIGINT, or until a task fails. Forwarding goes on after it returns.
pub async fn run(options: &Options, pin_dir: &Path, state_dir: &Path) -> anyhow::Result<()> {
    let stop = stop_signal().context("cannot handle signals")?;
    let stop = Box::pin(async {
        stop.await;
        info!("stopping; what is programmed keeps forwarding until `smartnat cleanup`");
    });
    let (supervisor, folders) = (&Supervisor::new(), (pin_dir, state_dir));
    #[cfg(target_env = "gnu")]
    supervisor.spawn("heap trimming", heap::keep_trimmed());
    match &options.config {
        _ if options.role == Role::Return => {
            let main = worker::run(supervisor, options, pin_dir, stop);
            supervisor.run(main).await
        }
        Some(path) => {
            supervisor
                .run(files::run(supervisor, options, path, folders, stop))
                .await
        }
        None => cluster::run(supervisor, options, folders, stop).await,
    }
}

/// Installs the handlers at once, so a signal during start-up is held until the future is polled.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send + Unpin> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }))
}
