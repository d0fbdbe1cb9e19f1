//! The last good text of each manifest, for an agent that starts while the file is being written.
//!
//! A copy that is out of date could undo a revocation. So one that cannot be renewed is emptied, and
//! copies count only for the same `--config` and the same boot. The latter also spares every fsync.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use tracing::debug;

/// Holds the boot and the `--config`, while every file that is in use has an entry.
const SOURCE: &str = ".source";
const DRAFT: &str = ".draft";
/// Copies leave this much room for the record of ports, which matters more.
const HEADROOM: u64 = 16 << 20;

pub struct Copies {
    /// `None` if no copies are kept.
    folder: Option<PathBuf>,
    /// `None` once an entry could be neither renewed nor emptied.
    source: Option<Vec<u8>>,
    /// Whether the entries that were found are for this boot and this `--config`.
    is_trusted: bool,
    /// No object has a port, so a start without some file takes nothing away.
    is_unused: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum LastGood {
    Text(String),
    /// None of the file's objects is in use.
    NeverRead,
    Unknown,
}

impl Copies {
    pub(super) fn open(folder: PathBuf, config: &Path, is_unused: bool) -> Self {
        let source = fs::read("/proc/sys/kernel/random/boot_id").and_then(|boot| {
            Ok([
                &boot[..],
                std::path::absolute(config)?.as_os_str().as_bytes(),
            ]
            .concat())
        });
        let source = source.ok();
        let is_trusted = source.is_some() && fs::read(folder.join(SOURCE)).ok() == source;
        if !is_trusted {
            let _ = fs::remove_dir_all(&folder);
            // Secrets are left out of the copies, but a policy may hold a password too.
            let _ = DirBuilder::new().mode(0o700).create(&folder);
        }
        Self {
            folder: Some(folder),
            source,
            is_trusted,
            is_unused,
        }
    }

    /// For a process without a state folder. It waits for each file that is being written.
    pub fn none() -> Self {
        Self {
            folder: None,
            source: None,
            is_trusted: false,
            is_unused: false,
        }
    }

    pub fn load(&self, file: &Path) -> LastGood {
        let Some(folder) = &self.folder else {
            return LastGood::Unknown;
        };
        match fs::read_to_string(entry(folder, file)) {
            Ok(text) if self.is_trusted && !text.is_empty() => LastGood::Text(text),
            Err(error) if self.is_trusted && error.kind() == ErrorKind::NotFound => {
                LastGood::NeverRead
            }
            _ if self.is_unused => LastGood::NeverRead,
            _ => LastGood::Unknown,
        }
    }

    /// Call before the file's objects are used. `None` records only that they are.
    pub fn save(&mut self, file: &Path, text: Option<&str>) {
        let Some(folder) = &self.folder else { return };
        let (entry, draft) = (entry(folder, file), folder.join(DRAFT));
        let save = |text: &str| -> io::Result<()> {
            let text = if text.is_empty() { "\n" } else { text };
            let has_length = fs::metadata(&entry).is_ok_and(|it| it.len() == text.len() as u64);
            if has_length && fs::read(&entry)? == text.as_bytes() {
                return Ok(());
            }
            let disk = statvfs(folder)?;
            if disk.blocks_available().saturating_mul(disk.fragment_size())
                < HEADROOM + text.len() as u64
            {
                return Err(ErrorKind::StorageFull.into());
            }
            fs::write(&draft, text)?;
            fs::rename(&draft, &entry)
        };
        match text.map(save) {
            Some(Ok(())) => return,
            Some(Err(error)) => debug!("cannot write {}: {error}", entry.display()),
            None => {}
        }
        let _ = fs::remove_file(draft);
        if fs::write(entry, "").is_err() {
            self.disown();
        }
    }

    pub fn remove(&mut self, file: &Path) {
        let Some(folder) = &self.folder else { return };
        if fs::remove_file(entry(folder, file)).is_err_and(|it| it.kind() != ErrorKind::NotFound) {
            self.disown();
        }
    }

    /// Call once each of `files`, and no other, has been saved if it is in use.
    pub fn vouch<'a>(&mut self, files: impl Iterator<Item = &'a Path>) {
        let Some(folder) = self.folder.clone() else {
            return;
        };
        let mut names: HashSet<_> = files.filter_map(Path::file_name).collect();
        names.insert(OsStr::new(SOURCE));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if !names.contains(&*entry.file_name()) {
                self.remove(&entry.path());
            }
        }
        if let Some(source) = self.source.as_ref().filter(|_| !self.is_trusted) {
            let _ = fs::write(folder.join(SOURCE), source);
        }
        // The agent has no further use for them.
        (self.is_trusted, self.is_unused) = (false, false);
    }

    /// Call now and then: a read-only folder keeps copies that are out of date until it is writable.
    pub fn retract_if_stale(&self) {
        if let (Some(folder), None) = (&self.folder, &self.source) {
            let _ = fs::remove_file(folder.join(SOURCE));
        }
    }

    fn disown(&mut self) {
        self.source = None;
        self.retract_if_stale();
    }
}

fn entry(folder: &Path, file: &Path) -> PathBuf {
    folder.join(file.file_name().unwrap_or_default())
}
