//! The state folder: the agent's lock, its socket, and the record of granted ports in file mode.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::api::meta::Key;
use crate::api::status::GrantedPort;

const SOCKET: &str = "agent.sock";
const GRANTS: &str = "grants.json";
const GRANTS_DRAFT: &str = "grants.json.new";
const FORMAT: u32 = 1;

/// Holds the folder's lock, so there is one agent per folder.
pub struct StateDir {
    path: PathBuf,
    folder: File,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    mappings: Vec<Holder>,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    namespace: String,
    name: String,
    ports: Vec<GrantedPort>,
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

    pub fn load_grants(&self) -> anyhow::Result<HashMap<Key, Vec<GrantedPort>>> {
        let path = self.path.join(GRANTS);
        let shown = path.display();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(HashMap::new()),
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
        let record: Record = serde_json::from_slice(&bytes).with_context(damaged)?;
        let grants = record.mappings.into_iter().map(|mut holder| {
            holder.ports.sort_unstable();
            (Key::new(&holder.namespace, &holder.name), holder.ports)
        });
        Ok(grants.collect())
    }

    /// After a crash, the record is either the old one or the new one.
    pub fn save_grants<'a>(
        &self,
        grants: impl Iterator<Item = (&'a Key, &'a [GrantedPort])>,
    ) -> anyhow::Result<()> {
        let holders = grants.filter(|(_, ports)| !ports.is_empty());
        let holders = holders.map(|(key, ports)| Holder {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            ports: ports.to_vec(),
        });
        let record = Record {
            format: FORMAT,
            mappings: holders.collect(),
        };
        let (draft, path) = (self.path.join(GRANTS_DRAFT), self.path.join(GRANTS));
        let save = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(&record)?)?;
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
    use crate::compile::plan::Protocol;

    #[test]
    fn grants_survive_and_removal_spares_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let key = Key::new("default", "web");
        let ports = vec![GrantedPort {
            address: "203.0.113.10".parse().unwrap(),
            protocol: Protocol::Udp,
            port: 53,
            service_port: 5353,
        }];
        let state = StateDir::open(folder.path()).unwrap();
        state.save_grants([(&key, &ports[..])].into_iter()).unwrap();
        assert_eq!(state.load_grants().unwrap(), [(key, ports)].into());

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
            let error = state.load_grants().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
