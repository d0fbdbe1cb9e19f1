//! The loop of `--role return`.

use std::path::Path;

use anyhow::Result;
use smartnat_dataplane::return_agent::{ReturnAgent, View};
use tracing::error;

use super::health::Health;
use super::options::Options;
use crate::supervisor::Supervisor;

pub async fn run(
    supervisor: &Supervisor,
    options: &Options,
    pin_dir: &Path,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    let mut agent = ReturnAgent::start(&options.dataplane, pin_dir)?;
    let health = Health::serve(supervisor, options.listen).await?;
    health.set_worker(View::open(pin_dir));
    let mut last_failure = None;
    loop {
        let failure = agent.sync().err().map(|it| format!("{it:#}"));
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            error!("{failure}");
        }
        health.note_sync(failure.clone());
        last_failure = failure;
        tokio::select! {
            () = &mut stop => return Ok(()),
            waited = agent.wait() => waited?,
        }
    }
}
