//! The long-running process: joins a source, the compiler, the dataplane and status.

mod cluster;
mod files;
mod health;
#[cfg(target_env = "gnu")]
mod heap;
mod local;
mod options;
pub mod socket;

use std::path::Path;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

pub use self::options::{Options, Role};

/// Runs until SIGTERM or SIGINT. Forwarding goes on after it returns.
pub async fn run(options: &Options, pin_dir: &Path, state_dir: &Path) -> anyhow::Result<()> {
    let stop = stop_signal().context("cannot handle signals")?;
    let stop = Box::pin(async {
        stop.await;
        info!("stopping; what is programmed keeps forwarding until `smartnat cleanup`");
    });
    #[cfg(target_env = "gnu")]
    tokio::spawn(heap::keep_trimmed());
    match &options.config {
        Some(path) => files::run(options, path, pin_dir, state_dir, stop).await,
        None => cluster::run(options, pin_dir, state_dir, stop).await,
    }
}

/// The handlers are installed by this call, so a signal during start-up waits for its end.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Unpin> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }))
}
