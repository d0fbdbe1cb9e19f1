//! Reloads files when they change, and never while they are half written.
//!
//! An inotify event only triggers a scan. The scan compares each file's metadata, so a write, an
//! editor's rename and a ConfigMap's swapped link are all handled alike.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tracing::warn;

use super::document::Document;
use super::finding::Finding;
use super::listing::{self, Fingerprint, Listing};
use super::manifests::Manifests;
use super::reader;

/// For what inotify does not report, such as a network file system or a replaced folder.
const POLL: Duration = Duration::from_secs(2);
/// How long the files must stay the same before they are read.
const SETTLE: Duration = Duration::from_millis(30);
/// Longer for a file that is gone: some editors move it away before they write the new one.
const SETTLE_REMOVAL: Duration = Duration::from_millis(250);
/// A file that changes without end must not hold up the others.
const MAX_SETTLE_ROUNDS: usize = 10;
/// How long to wait for a writer to close a file.
const MAX_WRITE_PAUSE: Duration = Duration::from_secs(30);

struct Folder {
    path: PathBuf,
    files: BTreeMap<PathBuf, File>,
    /// Why `path` itself cannot be listed.
    failure: Option<Finding>,
    watcher: Option<RecommendedWatcher>,
    events: mpsc::Receiver<notify::Result<Event>>,
    /// Keeps `events` open when there is no watcher.
    _sender: mpsc::Sender<notify::Result<Event>>,
    /// Files that were written and not closed yet.
    writing: HashMap<PathBuf, Instant>,
}

#[derive(Default)]
struct File {
    fingerprint: Option<Fingerprint>,
    last_good: Arc<Vec<Document>>,
    failure: Option<Finding>,
}

/// Reads `path`, which must parse. The function that is returned blocks, and publishes every
/// change until the receiver is dropped.
pub fn open(
    path: &Path,
) -> anyhow::Result<(
    watch::Receiver<Arc<Manifests>>,
    impl FnOnce() + Send + use<>,
)> {
    let (sender, events) = mpsc::channel();
    let watcher = notify::recommended_watcher(sender.clone())
        .inspect_err(|error| warn!("inotify is not available, so files are polled: {error}"));
    let mut folder = Folder {
        path: path.to_owned(),
        files: BTreeMap::new(),
        failure: None,
        watcher: watcher.ok(),
        events,
        _sender: sender,
        writing: HashMap::new(),
    };
    folder.watch_folders();
    // To start without a file that is being written would delete its objects from the kernel.
    while !folder.reload().is_complete {
        folder.wait();
    }
    let first = folder.manifests();
    if !first.failures.is_empty() {
        let failures: Vec<_> = first.failures.iter().map(ToString::to_string).collect();
        bail!("{}", failures.join("\n"));
    }

    let (publish, receiver) = watch::channel(Arc::new(first));
    let follow = move || {
        while !publish.is_closed() {
            folder.watch_folders();
            if folder.reload().has_changed {
                publish.send_replace(Arc::new(folder.manifests()));
            }
            folder.wait();
        }
    };
    Ok((receiver, follow))
}

struct Reload {
    has_changed: bool,
    /// No file was passed over for being in the middle of a write.
    is_complete: bool,
}

impl Folder {
    fn manifests(&self) -> Manifests {
        let failures = self.files.values().filter_map(|it| it.failure.as_ref());
        Manifests {
            files: self.files.values().map(|it| it.last_good.clone()).collect(),
            failures: self.failure.iter().chain(failures).cloned().collect(),
        }
    }

    fn reload(&mut self) -> Reload {
        let listing = self.settled_listing();
        let failure = listing.as_ref().err().cloned();
        let mut reload = Reload {
            has_changed: failure != self.failure,
            is_complete: true,
        };
        self.failure = failure;
        let Ok(listing) = listing else {
            return reload;
        };
        for (path, fingerprint) in &listing {
            if self
                .files
                .get(path)
                .is_some_and(|it| it.fingerprint == *fingerprint)
            {
                continue;
            }
            let is_open =
                |fingerprint: &Fingerprint| self.writing.contains_key(&fingerprint.target);
            let result = (!fingerprint.as_ref().is_some_and(is_open)).then(|| reader::read(path));
            let Some(result) = result.filter(|_| listing::fingerprint(path) == *fingerprint) else {
                reload.is_complete = false;
                continue;
            };
            let file = self.files.entry(path.clone()).or_default();
            file.fingerprint.clone_from(fingerprint);
            file.failure = result.map(|it| file.last_good = Arc::new(it)).err();
            reload.has_changed = true;
        }
        let before = self.files.len();
        self.files.retain(|path, _| listing.contains_key(path));
        reload.has_changed |= self.files.len() != before;
        reload
    }

    fn settled_listing(&mut self) -> Result<Listing, Finding> {
        let mut listing = listing::scan(&self.path);
        for _ in 0..MAX_SETTLE_ROUNDS {
            let known = self
                .files
                .iter()
                .map(|(path, file)| (path, &file.fingerprint));
            let pause = match &listing {
                Ok(files) if files.iter().eq(known) => break,
                Ok(files) if self.files.keys().all(|it| files.contains_key(it)) => SETTLE,
                _ => SETTLE_REMOVAL,
            };
            thread::sleep(pause);
            let earlier = std::mem::replace(&mut listing, listing::scan(&self.path));
            if earlier == listing {
                break;
            }
        }
        while let Ok(event) = self.events.try_recv() {
            self.note(event);
        }
        self.writing.retain(|_, at| at.elapsed() < MAX_WRITE_PAUSE);
        listing
    }

    fn wait(&mut self) {
        // Limits the rate of scans when another file in the folder changes all the time.
        thread::sleep(SETTLE);
        let deadline = Instant::now() + POLL;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(left)
            && !self.note(event)
        {}
    }

    /// Returns whether the event may mean a change.
    fn note(&mut self, event: notify::Result<Event>) -> bool {
        let Ok(event) = event else { return true };
        for path in event.paths {
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => {
                    self.writing.insert(path, Instant::now());
                }
                // Only an empty file: a new hard link is a creation too, and no close follows it.
                EventKind::Create(CreateKind::File) if is_empty_file(&path) => {
                    self.writing.insert(path, Instant::now());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Remove(_) => drop(self.writing.remove(&path)),
                EventKind::Access(_) => return false,
                _ => {}
            }
        }
        true
    }

    /// Watches folders, not files, since a file that is replaced takes its watch with it.
    fn watch_folders(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        let own = match self.path.is_dir() {
            true => self.path.clone(),
            false => self.path.with_file_name("."),
        };
        let fingerprints = self
            .files
            .values()
            .filter_map(|file| file.fingerprint.as_ref());
        let targets =
            fingerprints.filter_map(|fingerprint| fingerprint.target.parent().map(Path::to_owned));
        let mut folders: Vec<_> = targets.chain(own.canonicalize()).collect();
        folders.dedup();
        for folder in folders {
            // Polling covers a folder that cannot be watched.
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }
}

fn is_empty_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.len() == 0)
}
