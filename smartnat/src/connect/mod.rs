//! `smartnat connect`: publishes a cluster, files or one URL through a gateway.
//!
//! It is a compiler and an edge in one process, with no privilege and no dataplane.

mod cluster;
mod commands;
mod connector;
mod files;
mod keys;
mod links;
mod options;
mod proxy;
mod url;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::options::Options;
use crate::supervisor::Supervisor;

/// Runs until SIGTERM or SIGINT and the drain that follows, or until a task fails.
pub async fn run(options: &Options, state_dir: &Path) -> Result<()> {
    let stop = crate::agent::stop_signal().context("cannot handle signals")?;
    let supervisor = &Supervisor::new();
    let key = keys::OwnKey::find(options.api_key_file.as_deref())?;
    crate::edge::raise_descriptor_limit();
    #[cfg(target_env = "gnu")]
    supervisor.spawn("heap trimming", crate::agent::heap::keep_trimmed());
    let start = connector::Start {
        supervisor,
        options,
        state_dir,
        key,
    };
    let main = async {
        match (&options.url, &options.config) {
            (Some(upstream), _) => url::run(start, upstream, stop).await,
            (_, Some(path)) => files::run(start, path, stop).await,
            _ => cluster::run(start, stop).await,
        }
    };
    supervisor.run(main).await
}
