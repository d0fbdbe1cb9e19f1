//! A store of one JSON file for each entry. Several hosts may share the folder.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::task::spawn_blocking;

use super::store::{Change, Data, Store, Stored, digest};

const SUFFIX: &str = ".json";
/// A network file system sends no notifications.
const POLL: Duration = Duration::from_millis(250);
/// A folder's time is coarse, so for this many polls after it has changed, it may hide another change.
const UNSURE_POLLS: u32 = 8;
/// A file that is edited in place does not change the folder's time.
const POLLS_PER_SCAN: u32 = 240;
const LOCK_POLL: Duration = Duration::from_millis(10);
const LOCK_POLLS: u32 = 1000;

#[derive(Clone)]
pub struct Folder(Arc<Path>);

struct Scanner {
    folder: Folder,
    modified: Option<SystemTime>,
    quiet_polls: u32,
    /// The inode, size and time of each file that was sent.
    files: HashMap<String, (u64, u64, SystemTime)>,
    is_listed: bool,
}

impl Folder {
    /// Makes the folder, and checks that it can be written and locked.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self(path.into());
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.and_then(|()| folder.lock()).with_context(|| {
            format!(
                "cannot keep certificates in {}; give that folder to the edge's user, or name \
                 another with --acme-dir",
                path.display()
            )
        })?;
        Ok(folder)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.0.join(format!("{key}{SUFFIX}"))
    }

    fn create(&self, name: &str) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(self.0.join(name))
    }

    /// It gives up after a while, so that a replica that is frozen in a write is reported.
    fn lock(&self) -> io::Result<File> {
        let file = self.create(".lock")?;
        for _ in 0..LOCK_POLLS {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(fs::TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
                Err(fs::TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other("another process holds its .lock"))
    }

    fn read(&self, key: &str) -> io::Result<Option<Stored>> {
        let bytes = match fs::read(self.path(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        Ok(Some(Stored {
            version: digest(&bytes).to_string(),
            data: serde_json::from_slice(text).unwrap_or_default(),
        }))
    }

    fn write(&self, key: &str, version: Option<String>, data: Option<Data>) -> io::Result<bool> {
        let _lock = self.lock()?;
        if self.read(key)?.map(|it| it.version) != version {
            return Ok(false);
        }
        match data {
            Some(data) => {
                let mut file = self.create(".new")?;
                file.write_all(&serde_json::to_vec_pretty(&data)?)?;
                file.sync_all()?;
                fs::rename(self.0.join(".new"), self.path(key))?;
            }
            None if version.is_some() => fs::remove_file(self.path(key))?,
            None => {}
        }
        File::open(&self.0)?.sync_all()?;
        Ok(true)
    }
}

impl Store for Folder {
    fn watch(&self) -> BoxStream<'static, Change> {
        let scanner = Scanner {
            folder: self.clone(),
            modified: None,
            quiet_polls: 0,
            files: HashMap::new(),
            is_listed: false,
        };
        let polls = stream::unfold((scanner, Duration::ZERO), async |(mut scanner, delay)| {
            tokio::time::sleep(delay).await;
            let poll = spawn_blocking(move || (scanner.poll(), scanner));
            let (changes, scanner) = poll.await.ok()?;
            Some((stream::iter(changes), (scanner, POLL)))
        });
        polls.flatten().boxed()
    }

    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<Stored>>> {
        let (folder, name) = (self.clone(), key.to_owned());
        let read = spawn_blocking(move || folder.read(&name));
        async move { (read.await?).with_context(|| format!("cannot read {}", self.locate(key))) }
            .boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        version: Option<&'a str>,
        data: Option<Data>,
    ) -> BoxFuture<'a, Result<bool>> {
        let (folder, name, version) = (self.clone(), key.to_owned(), version.map(str::to_owned));
        let write = spawn_blocking(move || folder.write(&name, version, data));
        async move { (write.await?).with_context(|| format!("cannot write {}", self.locate(key))) }
            .boxed()
    }

    fn locate(&self, key: &str) -> String {
        self.path(key).display().to_string()
    }
}

impl Scanner {
    fn poll(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        if let Err(error) = self.scan(&mut changes) {
            self.is_listed = false;
            let folder = self.folder.0.display();
            changes.push(Change::Failed(format!("cannot read {folder}: {error}")));
        }
        changes
    }

    fn scan(&mut self, changes: &mut Vec<Change>) -> io::Result<()> {
        // Opening it makes NFS ask the server.
        let modified = Some(File::open(&self.folder.0)?.metadata()?.modified()?);
        self.quiet_polls = match std::mem::replace(&mut self.modified, modified) == modified {
            true => self.quiet_polls.wrapping_add(1),
            false => 0,
        };
        let is_due = self.quiet_polls.is_multiple_of(POLLS_PER_SCAN);
        if self.is_listed && self.quiet_polls > UNSURE_POLLS && !is_due {
            return Ok(());
        }
        let mut files = HashMap::new();
        for entry in fs::read_dir(&self.folder.0)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(key) = name.to_str().and_then(|it| it.strip_suffix(SUFFIX)) else {
                continue;
            };
            let file = match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file?,
            };
            let stamp = (file.ino(), file.size(), file.modified()?);
            if self.files.get(key) != Some(&stamp) {
                // One file that cannot be read affects only its own host.
                let unreadable = Stored {
                    version: String::new(),
                    data: Data::new(),
                };
                let stored = self.folder.read(key).unwrap_or(Some(unreadable));
                changes.push(Change::Set(key.to_owned(), stored));
            }
            files.insert(key.to_owned(), stamp);
        }
        // A listing can miss a file that is being replaced.
        for (key, stamp) in &self.files {
            if !files.contains_key(key) && self.folder.path(key).try_exists()? {
                files.insert(key.clone(), *stamp);
            }
        }
        if !self.is_listed || self.files.keys().any(|key| !files.contains_key(key)) {
            changes.push(Change::Listed(files.keys().cloned().collect()));
        }
        (self.files, self.is_listed) = (files, true);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn racing_writers_lose_no_update_and_a_watcher_sees_the_result() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("edge/acme");
        let open = || Arc::new(Folder::open(&path).unwrap()) as Arc<dyn Store>;
        let add = async |name: usize| {
            let edit = |data: Option<&Data>| {
                let mut data = data.cloned().unwrap_or_default();
                data.insert(name.to_string(), String::new());
                Some(data)
            };
            assert!(open().update("a", edit).await.unwrap());
        };
        futures::future::join_all((0..8).map(add)).await;
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        assert_eq!((mode(&path), mode(&path.join("a.json"))), (0o700, 0o600));

        let store = open();
        let mut changes = store.watch();
        let Some(Change::Set(_, Some(stored))) = changes.next().await else {
            panic!("the entry was not sent");
        };
        assert_eq!(stored.data.len(), 8);
        assert!(matches!(changes.next().await, Some(Change::Listed(keys)) if keys == ["a"]));
        assert!(!store.swap("a", None, None).await.unwrap());
        assert!(store.swap("a", Some(&stored.version), None).await.unwrap());
        assert!(matches!(changes.next().await, Some(Change::Listed(keys)) if keys.is_empty()));
    }
}
