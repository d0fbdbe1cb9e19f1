//! Secrets from `--config`.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use smartnat_config::files::{Manifests, watch::open_secrets};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::store::{Answer, Store};
use crate::supervisor::Supervisor;

/// The agent and the edge read a file at different moments. So the table may name a Secret that the
/// edge has yet to read, or one that it has just lost. Either counts as absent only after this long.
const LAG: Duration = Duration::from_millis(500);

pub fn start(supervisor: &Supervisor, path: &Path, store: Store) -> anyhow::Result<()> {
    let (path, (opened, manifests)) = (path.to_owned(), oneshot::channel());
    supervisor.spawn_thread("files", move || {
        let (manifests, follow) = open_secrets(&path);
        let _ = opened.send(manifests);
        follow();
    })?;
    supervisor.spawn("Secrets", async move {
        if let Ok(manifests) = manifests.await {
            serve(manifests, store).await;
        }
    });
    Ok(())
}

async fn serve(mut manifests: watch::Receiver<Arc<Manifests>>, mut store: Store) {
    let (mut secrets, mut failures) = (HashMap::new(), Vec::new());
    let (mut is_reloaded, mut deadlines) = (true, HashMap::new());
    loop {
        if std::mem::take(&mut is_reloaded) {
            let latest = manifests.borrow_and_update().clone();
            let known: HashSet<_> = failures.drain(..).collect();
            failures.extend(latest.failures.iter().map(ToString::to_string));
            for failure in failures.iter().filter(|it| !known.contains(*it)) {
                warn!("{failure} (any Secrets that were read from it stay in use)");
            }
            secrets = latest.secrets();
        }
        let (now, mut earlier) = (Instant::now(), std::mem::take(&mut deadlines));
        for name in store.take_wanted().iter() {
            let deadline = earlier.remove(name).unwrap_or(now + LAG);
            let is_missed = matches!(
                store.answers.borrow().get(name),
                Some(Answer::Absent | Answer::Unknown(_))
            );
            let answer = match (secrets.get(name), failures.first()) {
                (Some(Ok(data)), _) => Answer::Found(Arc::clone(data)),
                (Some(Err(why)), _) => Answer::Invalid(String::clone(why)),
                (None, _) if now < deadline && !is_missed => {
                    deadlines.insert(name.clone(), deadline);
                    continue;
                }
                (None, Some(failure)) => Answer::Unknown(format!(
                    "it is in none of the files that the edge could read; {failure}"
                )),
                (None, None) => Answer::Absent,
            };
            store.answer(name, answer);
        }
        let due = deadlines.values().min().copied();
        tokio::select! {
            Ok(()) = manifests.changed() => is_reloaded = true,
            Ok(()) = store.wanted.changed() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            else => return,
        }
    }
}
