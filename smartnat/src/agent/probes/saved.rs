//! Keeps the failed backends in the state folder, so that a restart sends them no flows.

use std::fs;
use std::io::Write;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smartnat_api::mapping::HealthCheck;
use smartnat_config::state;
use smartnat_core::health::{Check, Failure, Failures};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::warn;

const FILE: &str = "probes.json";
const DRAFT: &str = "probes.json.new";
pub const STATE_FILES: [&str; 2] = [FILE, DRAFT];
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Entry {
    namespace: String,
    check: HealthCheck,
    failures: Vec<(SocketAddr, Failure)>,
}

/// A file that cannot be read costs only the time until the first probes end.
pub fn load(state_dir: &Path) -> Failures {
    let path = state_dir.join(FILE);
    let read = fs::read(&path).and_then(|it| Ok(serde_json::from_slice::<Vec<Entry>>(&it)?));
    let entries = read.unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            let path = path.display();
            warn!(
                "cannot read {path}, so backends count as healthy until they are probed: {error}"
            );
        }
        Vec::new()
    });
    let entries = entries.into_iter().map(|entry| {
        let (namespace, spec) = (entry.namespace.into(), entry.check.into());
        (
            Check { namespace, spec },
            entry.failures.into_iter().collect(),
        )
    });
    entries.collect()
}

/// Saves each change, at most once in a [`PAUSE`], and tries again after a failure.
pub async fn follow(state_dir: PathBuf, mut failures: watch::Receiver<Arc<Failures>>) {
    let mut has_failed = false;
    while failures.changed().await.is_ok() {
        let (folder, latest) = (state_dir.clone(), failures.borrow_and_update().clone());
        let saved = spawn_blocking(move || save(&folder, &latest)).await;
        let error = saved.unwrap_or_else(|error| Err(error.into())).err();
        if let Some(error) = &error {
            failures.mark_changed();
            if !has_failed {
                warn!(
                    "cannot write {}, so after a restart a failed backend gets flows until it is \
                     probed: {error}",
                    state_dir.join(FILE).display()
                );
            }
        }
        has_failed = error.is_some();
        tokio::time::sleep(PAUSE).await;
    }
    // The supervisor reports why the prober has ended.
    std::future::pending().await
}

pub fn save(state_dir: &Path, failures: &Failures) -> io::Result<()> {
    let entries = failures.iter().map(|(check, failures)| Entry {
        namespace: check.namespace.to_string(),
        check: HealthCheck::clone(&check.spec),
        failures: failures
            .iter()
            .map(|(backend, why)| (*backend, *why))
            .collect(),
    });
    let draft = state_dir.join(DRAFT);
    state::create(&draft)?.write_all(&serde_json::to_vec(&Vec::from_iter(entries))?)?;
    fs::rename(draft, state_dir.join(FILE))
}
