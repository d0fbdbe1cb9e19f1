//! Reloads files when they change, and never while they are half written.
//!
//! An inotify event only triggers a scan. The scan compares each file's metadata, so a write, an
//! editor's rename and a ConfigMap's swapped link are all handled alike.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use tracing::warn;

use super::content::Content;
use super::finding::Finding;
use super::lease::{self, Lease};
use super::listing::{self, Fingerprint, Listing};
use super::manifests::Manifests;
use super::notifications::Notifications;
use super::{reader, secrets};
use crate::state::{Copies, LastGood};

/// For what inotify does not report, such as a bind mount or a network file system. The pause grows
/// with the CPU time of a scan, which keeps polling under 0.3% of a CPU up to the longest pause.
const SHORTEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_secs(20);
const POLL_FACTOR: u32 = 300;
/// While a file has a writer, polling is this many times as frequent.
const HURRY: u32 = 10;
/// How long the files must stay the same before they are read.
const SETTLE: Duration = Duration::from_millis(30);
/// Shorter if files were only added, by renaming. Each is whole, so this waits only for the rest of a batch.
const SETTLE_ADDITION: Duration = Duration::from_millis(10);
/// Longer for a file that is gone: some editors move it away before they write the new one.
const SETTLE_REMOVAL: Duration = Duration::from_millis(250);
/// Longer at start for a file without a lease, since inotify has missed its earlier writes.
const SETTLE_UNSEEN: Duration = Duration::from_secs(5);
/// The edge rarely gets a lease, and clients wait while it starts.
const SETTLE_UNSEEN_SECRETS: Duration = Duration::from_secs(1);
/// A file that changes without end must not hold up the others.
const MAX_SETTLE_ROUNDS: usize = 10;
/// Scans that need no pause between them. Writing a hidden file and renaming it takes two or three.
const SCAN_BURST: u32 = 4;
/// A writer that takes longer is reported.
const SLOW_WRITE: Duration = Duration::from_secs(2);
const MAX_FAILURES_SHOWN: usize = 100;

struct Folder {
    path: PathBuf,
    files: BTreeMap<OsString, File>,
    /// Why `path` itself cannot be listed.
    failure: Option<Finding>,
    notifications: Notifications,
    /// `None` in the edge, which reads only Secrets.
    copies: Option<Copies>,
    settle_unseen: Duration,
    started: Instant,
    /// The CPU time of the last scan.
    scan_cost: Duration,
    /// GCRA's theoretical arrival time of the next scan.
    scans_due: Instant,
}

#[derive(Default)]
struct File {
    /// Of the version that was last read. `None` before the first.
    fingerprint: Option<Option<Fingerprint>>,
    /// The file itself, with every link followed.
    target: PathBuf,
    last_good: Option<Arc<Content>>,
    failure: Option<Finding>,
    lease: Option<Lease>,
    /// Since when a newer version is being written.
    writing: Option<Instant>,
    is_writer_slow: bool,
}

/// Fails if `path` cannot be listed.
pub fn check(path: &Path) -> anyhow::Result<()> {
    match listing::scan(path) {
        Ok(_) => Ok(()),
        Err(failure) => bail!("{failure}"),
    }
}

/// Reads `path`, which must parse. It blocks while a file has a writer and no copy. The function
/// that is returned blocks too, and publishes every change until the receiver is dropped.
pub fn open(
    path: &Path,
    copies: Copies,
) -> anyhow::Result<(
    watch::Receiver<Arc<Manifests>>,
    impl FnOnce() + Send + use<>,
)> {
    let mut folder = Folder::new(path, Some(copies), SETTLE_UNSEEN);
    folder.await_writers();
    folder.check_start()?;
    Ok(folder.follow())
}

/// As [`open`], for the Secrets alone. A file that cannot be used is only among the failures.
pub fn open_secrets(
    path: &Path,
) -> (
    watch::Receiver<Arc<Manifests>>,
    impl FnOnce() + Send + use<>,
) {
    let mut folder = Folder::new(path, None, SETTLE_UNSEEN_SECRETS);
    folder.await_writers();
    folder.follow()
}

impl Folder {
    fn new(path: &Path, copies: Option<Copies>, settle_unseen: Duration) -> Self {
        Self {
            path: path.to_owned(),
            files: BTreeMap::new(),
            failure: None,
            notifications: Notifications::new(),
            copies,
            settle_unseen,
            started: Instant::now(),
            scan_cost: Duration::ZERO,
            scans_due: Instant::now(),
        }
    }

    fn follow(mut self) -> (watch::Receiver<Arc<Manifests>>, impl FnOnce() + Send) {
        let (publish, receiver) = watch::channel(Arc::new(self.manifests()));
        let follow = move || {
            while !publish.is_closed() {
                self.wait();
                self.copies.iter().for_each(Copies::retract_if_stale);
                if self.reload() {
                    publish.send_replace(Arc::new(self.manifests()));
                }
            }
        };
        (receiver, follow)
    }

    fn await_writers(&mut self) {
        let mut has_warned = false;
        loop {
            let waited = self.started.elapsed();
            self.reload();
            // Most writes end soon, and the file itself is better than its copy.
            let mut unread = self.files.values().filter(|it| it.fingerprint.is_none());
            let is_patient = unread.any(|it| match it.lease {
                Some(Lease::NotAllowed | Lease::NotSupported) => {
                    waited < self.settle_unseen.max(SLOW_WRITE)
                }
                _ => waited < SLOW_WRITE,
            });
            if !is_patient {
                let Some(awaited) = self.awaited() else { break };
                if !std::mem::replace(&mut has_warned, true) {
                    let message = match self.copies {
                        Some(_) => "is being written; the agent starts once it is closed",
                        None => "is being written; Secrets are read once it is closed",
                    };
                    let message = message.into();
                    warn!("{}", Finding::about_file(&awaited, message));
                }
            }
            self.wait();
        }
    }

    fn check_start(&mut self) -> anyhow::Result<()> {
        let contents = self.files.values().flat_map(|it| &it.last_good);
        let unidentified = contents.flat_map(|it| &it.unidentified);
        let pools = unidentified.filter(|it| it.may_be_pool());
        let mut failures = self.manifests().failures;
        failures.extend(pools.map(|it| it.finding.clone()));
        if !failures.is_empty() {
            let shown = failures.iter().take(MAX_FAILURES_SHOWN);
            let mut lines: Vec<_> = shown.map(ToString::to_string).collect();
            if failures.len() > lines.len() {
                lines.push(format!("and {} more", failures.len() - lines.len()));
            }
            bail!("{}", lines.join("\n"));
        }
        if let Some(copies) = &mut self.copies {
            copies.vouch(self.files.keys().map(Path::new));
        }
        Ok(())
    }

    /// Puts its copy in the place of each file that is being written. Returns one that has no copy:
    /// to start without it would delete its objects from the kernel.
    fn awaited(&mut self) -> Option<PathBuf> {
        let unread = self
            .files
            .iter_mut()
            .filter(|(_, it)| it.fingerprint.is_none());
        for (path, file) in unread.filter(|(_, it)| it.last_good.is_none()) {
            let path = Path::new(path);
            let content = match self
                .copies
                .as_ref()
                .map_or(LastGood::Unknown, |it| it.load(path))
            {
                LastGood::NeverRead => Some(Content::default()),
                LastGood::Text(text) => reader::parse(path, &text).ok(),
                LastGood::Unknown => None,
            };
            match content {
                Some(content) => file.last_good = Some(content.into()),
                None => return Some(path.to_owned()),
            }
        }
        None
    }

    fn manifests(&self) -> Manifests {
        let slow = self.files.iter().filter(|(_, it)| it.is_writer_slow);
        let slow = slow.map(|(path, _)| {
            let message = "is open for writing; its changes take effect once it is closed";
            Finding::about_file(path.as_ref(), message.into())
        });
        let unguarded = [
            (Lease::NotAllowed, "give the agent CAP_LEASE"),
            (Lease::NotSupported, "keep it on a local file system"),
        ];
        let unguarded = unguarded.into_iter().filter_map(|(lease, remedy)| {
            let (path, _) = self.files.iter().find(|(_, it)| it.lease == Some(lease))?;
            let message = format!(
                "the kernel grants no lease on it, so it may be read half written; {remedy}, or \
                 change it only by renaming a whole file over it"
            );
            Some(Finding::about_file(path.as_ref(), message))
        });
        let failures = self.files.values().filter_map(|it| it.failure.as_ref());
        Manifests {
            is_default_ingress_class: false,
            classes: Default::default(),
            files: self
                .files
                .values()
                .filter_map(|it| it.last_good.clone())
                .collect(),
            failures: self.failure.iter().chain(failures).cloned().collect(),
            notes: slow.chain(unguarded).collect(),
        }
    }

    /// Returns whether [`Self::manifests`] has changed.
    fn reload(&mut self) -> bool {
        // Folders are watched, since a file that is replaced takes its watch with it.
        let own = match self.path.is_dir() {
            true => self.path.canonicalize(),
            false => self.path.with_file_name(".").canonicalize(),
        };
        let mut folders: HashSet<_> = own.into_iter().collect();
        folders.iter().for_each(|it| self.notifications.watch(it));

        let listing = self.settled_listing();
        self.notifications.forget_renames();
        let failure = listing.as_ref().err().cloned();
        let mut has_changed = failure != self.failure;
        self.failure = failure;
        let Ok(listing) = listing else {
            return has_changed;
        };
        if self.is_current(&listing) {
            return has_changed;
        }
        for (path, fingerprint) in &listing {
            if (self.files.get(path)).is_none_or(|it| it.fingerprint != Some(*fingerprint)) {
                has_changed |= self.read(path.as_ref(), *fingerprint, &mut folders);
            } else if let Some(file) = self.files.get_mut(path) {
                file.writing = None;
                has_changed |= std::mem::take(&mut file.is_writer_slow);
            }
        }
        for (path, _) in self
            .files
            .extract_if(.., |path, _| !listing.contains_key(path))
        {
            (self.copies.iter_mut()).for_each(|it| it.remove(path.as_ref()));
            has_changed = true;
        }
        let targets = self.files.values().map(|it| it.target.as_path());
        self.notifications.retain(&targets.collect());
        has_changed
    }

    /// Reads the version that has `fingerprint`, unless it is being written. `folders` are those that
    /// were just watched. Returns whether there is anything new to publish.
    fn read(
        &mut self,
        path: &Path,
        fingerprint: Option<Fingerprint>,
        folders: &mut HashSet<PathBuf>,
    ) -> bool {
        let file = self.files.entry(path.into()).or_default();
        file.target = path.canonicalize().unwrap_or_default();
        self.notifications.include(&file.target);
        if let Some(folder) = file.target.parent()
            && folders.insert(folder.to_owned())
        {
            self.notifications.watch(folder);
        }

        let text = reader::open(path).and_then(|open| {
            let is_written = match *file.lease.insert(lease::take(&open)) {
                Lease::Held => false,
                Lease::HasWriter => true,
                Lease::NotAllowed | Lease::NotSupported => {
                    self.notifications.watch_file(&file.target);
                    let age = fingerprint.map(|it| Timestamp::now().as_second() - it.changed());
                    let is_fresh =
                        age.is_some_and(|it| it.unsigned_abs() < self.settle_unseen.as_secs());
                    (is_fresh && self.started.elapsed() < self.settle_unseen)
                        || self.notifications.is_being_written(&file.target)
                }
            };
            (!is_written)
                .then(|| reader::read_open(path, &open))
                .transpose()
        });
        let Some(text) = text
            .transpose()
            .filter(|_| Fingerprint::at(path) == fingerprint)
        else {
            let is_slow = file.writing.get_or_insert_with(Instant::now).elapsed() > SLOW_WRITE;
            return std::mem::replace(&mut file.is_writer_slow, is_slow) != is_slow;
        };

        let content = text.and_then(|text| {
            let Some(copies) = &mut self.copies else {
                return secrets::parse(path, &text);
            };
            let mut content = reader::parse(path, &text)?;
            match &file.last_good {
                Some(earlier) => content.inherit(earlier),
                None if content.unidentified.is_empty() => {}
                None => {
                    if let LastGood::Text(copy) = copies.load(path) {
                        content.inherit(&reader::parse(path, &copy).unwrap_or_default());
                    }
                }
            }
            // The text alone no longer says which objects are in use.
            let text = secrets::blank(&text, &content).filter(|_| !content.has_inherited());
            copies.save(path, text.as_deref());
            Ok(content)
        });
        file.failure = content.map(|it| file.last_good = Some(it.into())).err();
        (file.fingerprint, file.writing, file.is_writer_slow) = (Some(fingerprint), None, false);
        true
    }

    fn settled_listing(&mut self) -> Result<Listing, Finding> {
        let mut listing = self.scan();
        for _ in 0..MAX_SETTLE_ROUNDS {
            let pause = match &listing {
                Ok(files) if self.is_current(files) => break,
                Ok(files) if self.has_only_additions(files) => SETTLE_ADDITION,
                Ok(files) if self.files.keys().all(|it| files.contains_key(it)) => SETTLE,
                _ => SETTLE_REMOVAL,
            };
            thread::sleep(pause);
            let earlier = std::mem::replace(&mut listing, self.scan());
            if earlier == listing {
                break;
            }
        }
        listing
    }

    fn scan(&mut self) -> Result<Listing, Finding> {
        let cpu_time = || {
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
        };
        self.notifications.clear();
        let before = cpu_time();
        let listing = listing::scan(&self.path);
        self.scan_cost = cpu_time().saturating_sub(before);
        listing
    }

    fn is_current(&self, listing: &Listing) -> bool {
        let known = self
            .files
            .iter()
            .map(|(path, it)| (path, it.fingerprint, it.writing));
        known.eq(listing.iter().map(|(path, it)| (path, Some(*it), None)))
    }

    fn has_only_additions(&self, listing: &Listing) -> bool {
        let is_same = |(path, file): (_, &File)| listing.get(path).copied() == file.fingerprint;
        let mut added = listing.keys().filter(|it| !self.files.contains_key(*it));
        let is_renamed = |it| self.notifications.was_renamed_to(Path::new(it));
        self.files.iter().all(is_same) && added.all(is_renamed)
    }

    /// Limits the rate of scans (GCRA) when other files in the folder come and go all the time.
    fn pause_before_scan(&mut self, now: Instant) -> Duration {
        let interval = SETTLE.max(self.scan_cost * 4);
        self.scans_due = self.scans_due.max(now) + interval;
        (self.scans_due - now).saturating_sub(interval * SCAN_BURST)
    }

    fn wait(&mut self) {
        thread::sleep(self.pause_before_scan(Instant::now()));
        let poll = (self.scan_cost * POLL_FACTOR).clamp(SHORTEST_POLL, LONGEST_POLL);
        let has_writer = self.files.values().any(|it| it.writing.is_some());
        (self.notifications).wait(if has_writer { poll / HURRY } else { poll });
    }
}
