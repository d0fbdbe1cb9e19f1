//! The state folder: the agent's lock, its socket, and the record of ports in file mode.

mod record;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

use self::record::FORMAT;
pub use self::record::Record;

const SOCKET: &str = "agent.sock";
const GRANTS: &str = "grants.json";
const GRANTS_DRAFT: &str = "grants.json.new";

/// Holds the folder's lock, so there is one agent per folder.
pub struct StateDir {
    path: PathBuf,
    folder: File,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

pub fn socket_path(state_dir: &Path) -> PathBuf {
    state_dir.join(SOCKET)
}

/// Deletes the files that smartnat made, and the folder if that empties it. Fails while an agent
/// uses the folder.
pub fn remove(state_dir: &Path) -> anyhow::Result<()> {
    if !state_dir.exists() {
        return Ok(());
    }
    let _lock = StateDir::open(state_dir)?;
    for name in [SOCKET, GRANTS, GRANTS_DRAFT] {
        remove_file(&state_dir.join(name))?;
    }
    // It stays if it holds someone else's files, or is a mount point.
    let _ = fs::remove_dir(state_dir);
    Ok(())
}

impl StateDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let folder = (DirBuilder::new().recursive(true).mode(0o750).create(path))
            .and_then(|()| File::open(path))
            .with_context(|| format!("cannot use --state-dir {shown}"))?;
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another smartnat agent is running with --state-dir {shown}; stop it first")
            }
            Err(TryLockError::Error(error)) => bail!("cannot lock --state-dir {shown}: {error}"),
        }
        let path = path.to_owned();
        Ok(Self { path, folder })
    }

    /// Where to listen, cleared of what a killed agent left there.
    pub fn free_socket_path(&self) -> anyhow::Result<PathBuf> {
        let path = socket_path(&self.path);
        remove_file(&path)?;
        Ok(path)
    }

    pub fn load_record(&self) -> anyhow::Result<Record> {
        let path = self.path.join(GRANTS);
        let shown = path.display();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::default()),
            result => result.with_context(|| format!("cannot read {shown}"))?,
        };
        let damaged = || format!("{shown} is damaged; delete it to grant all ports afresh");
        let Header { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        if format != FORMAT {
            bail!(
                "{shown} has format {format} and this smartnat reads format {FORMAT}; run the \
                 version that wrote it, or delete it to grant all ports afresh"
            );
        }
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    /// After a crash, the record is either the old one or the new one.
    pub fn save_record(&self, record: &Record) -> anyhow::Result<()> {
        let (draft, path) = (self.path.join(GRANTS_DRAFT), self.path.join(GRANTS));
        let save = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(record)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.folder.sync_all()
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn remove_file(path: &Path) -> anyhow::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_survives_and_removal_spares_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let stored = r#"{"format": 1, "mappings": [{"namespace": "default", "name": "web", "ports":
            [{"address": "203.0.113.10", "protocol": "udp", "port": 53, "servicePort": 5353}]}]}"#;
        fs::write(folder.path().join(GRANTS), stored).unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        let record = state.load_record().unwrap();
        assert_ne!(record, Record::default());
        state.save_record(&record).unwrap();
        assert_eq!(state.load_record().unwrap(), record);

        let refusal = remove(folder.path()).unwrap_err().to_string();
        assert!(refusal.contains("another smartnat agent"), "{refusal}");
        drop(state);
        fs::write(folder.path().join("notes"), "").unwrap();
        remove(folder.path()).unwrap();
        let left = fs::read_dir(folder.path()).unwrap();
        let left: Vec<_> = left.map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["notes"]);
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        for (content, expected) in [(r#"{"format": 2}"#, "has format 2"), ("{", "is damaged")] {
            fs::write(folder.path().join(GRANTS), content).unwrap();
            let error = state.load_record().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
