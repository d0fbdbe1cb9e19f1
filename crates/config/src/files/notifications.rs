//! inotify: when the files are worth a scan, and which of them were written and not closed yet.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tracing::warn;

use super::listing::is_manifest_name;

/// A write is not always followed by a close: `truncate` and `utimes` need no open file.
const MAX_WRITE_PAUSE: Duration = Duration::from_secs(30);
/// Every program of a user shares one limit on watches.
const MAX_WATCHED_FILES: usize = 1024;

pub struct Notifications {
    watcher: Option<RecommendedWatcher>,
    events: mpsc::Receiver<notify::Result<Event>>,
    /// Keeps `events` open when there is no watcher.
    _sender: mpsc::Sender<notify::Result<Event>>,
    /// The files that are read although their names are not a manifest's.
    others: HashSet<PathBuf>,
    /// The files that have a watch of their own.
    watched: HashSet<PathBuf>,
    /// The time of the last write.
    writing: HashMap<PathBuf, Instant>,
    /// The names that files were renamed to, and that nothing has written to since.
    renamed: HashSet<OsString>,
    /// An event since the last scan may mean a change.
    is_scan_due: bool,
}

impl Notifications {
    pub fn new() -> Self {
        let (sender, events) = mpsc::channel();
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watcher =
            RecommendedWatcher::new(sender.clone(), Config::default().with_event_kinds(kinds))
                .inspect_err(|error| {
                    warn!("inotify is not available, so files are polled: {error}")
                });
        Self {
            watcher: watcher.ok(),
            events,
            _sender: sender,
            others: HashSet::new(),
            watched: HashSet::new(),
            writing: HashMap::new(),
            renamed: HashSet::new(),
            is_scan_due: false,
        }
    }

    /// Polling covers what cannot be watched.
    pub fn watch(&mut self, path: &Path) {
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.watch(path, RecursiveMode::NonRecursive);
        }
    }

    /// Takes notice of this file in its folder, whatever its name.
    pub fn include(&mut self, file: &Path) {
        if !file.file_name().is_some_and(is_manifest_name) {
            self.others.insert(file.to_owned());
        }
    }

    /// Also shows the writes through a hard link or a bind mount, of which its folder hears nothing.
    pub fn watch_file(&mut self, file: &Path) {
        if self.watched.len() < MAX_WATCHED_FILES || self.watched.contains(file) {
            self.watched.insert(file.to_owned());
            self.watch(file);
        }
    }

    /// Forgets the files that are no longer read.
    pub fn retain(&mut self, files: &HashSet<&Path>) {
        self.others.retain(|it| files.contains(&**it));
        for file in self.watched.extract_if(|it| !files.contains(&**it)) {
            if let Some(watcher) = &mut self.watcher {
                let _ = watcher.unwatch(&file);
            }
        }
    }

    pub fn is_being_written(&mut self, file: &Path) -> bool {
        self.drain();
        self.writing.contains_key(file)
    }

    /// Since [`Self::forget_renames`].
    pub fn was_renamed_to(&self, file: &Path) -> bool {
        file.file_name().is_some_and(|it| self.renamed.contains(it))
    }

    pub fn forget_renames(&mut self) {
        self.renamed.clear();
    }

    /// Returns at the first event that may mean a change, or else after `most`.
    pub fn wait(&mut self, most: Duration) {
        let deadline = Instant::now() + most;
        while !self.is_scan_due
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(left)
        {
            self.is_scan_due = self.note(event);
        }
    }

    /// Call before a scan, which sees all that has happened so far.
    pub fn clear(&mut self) {
        self.drain();
        self.is_scan_due = false;
        self.writing.retain(|_, at| at.elapsed() < MAX_WRITE_PAUSE);
    }

    fn drain(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.is_scan_due |= self.note(event);
        }
    }

    /// Returns whether the event may mean a change.
    fn note(&mut self, event: notify::Result<Event>) -> bool {
        let Ok(event) = event else { return true };
        // Any new or removed name may be a link on the way to a file.
        let mut is_change = !matches!(
            event.kind,
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Data(_))
        );
        for path in event.paths {
            if !path.file_name().is_some_and(is_manifest_name) && !self.others.contains(&path) {
                continue;
            }
            let name = path.file_name().unwrap_or_default();
            match event.kind {
                EventKind::Modify(ModifyKind::Name(RenameMode::To)) => {
                    self.renamed.insert(name.to_owned());
                }
                EventKind::Modify(ModifyKind::Data(_)) => drop(self.renamed.remove(name)),
                _ => {}
            }
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => {
                    is_change |= self.writing.insert(path, Instant::now()).is_none();
                }
                // Only an empty file: a new hard link is a creation too, and no close follows it.
                EventKind::Create(CreateKind::File) if is_empty_file(&path) => {
                    self.writing.insert(path, Instant::now());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Remove(_) => {
                    self.writing.remove(&path);
                    is_change = true;
                }
                _ => {}
            }
        }
        is_change
    }
}

fn is_empty_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.len() == 0)
}
