//! The state folder: the agent's lock, its socket, the edge's folder, and in file mode the record of
//! ports and the copies of the manifests.

mod copies;
pub mod edge;
mod record;
mod spare;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

pub use self::copies::{Copies, LastGood};
use self::record::FORMAT;
pub use self::record::Record;
pub(crate) use self::record::new_uid;

const SOCKET: &str = "agent.sock";
const GRANTS: &str = "grants.json";
const GRANTS_DRAFT: &str = "grants.json.new";
const GRANTS_SPARE: &str = "grants.json.spare";
const COPIES: &str = "last-good";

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

/// As `File::create`, but closed to the other accounts that may pass through the folder.
pub fn create(path: &Path) -> io::Result<File> {
    (File::options().write(true).create(true).truncate(true))
        .mode(0o640)
        .open(path)
}

/// Deletes the files that smartnat made, of which `more` are other crates', and the folder if that
/// empties it. Fails while an agent uses the folder.
pub fn remove(state_dir: &Path, more: &[&str]) -> anyhow::Result<()> {
    if !state_dir.exists() {
        return Ok(());
    }
    let _lock = StateDir::open(state_dir)?;
    for name in [SOCKET, GRANTS, GRANTS_DRAFT, GRANTS_SPARE]
        .iter()
        .chain(more)
    {
        remove_file(&state_dir.join(name))?;
    }
    let copies = state_dir.join(COPIES);
    if copies.exists() {
        fs::remove_dir_all(&copies)
            .with_context(|| format!("cannot delete {}", copies.display()))?;
    }
    edge::remove(state_dir)?;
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

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where to listen, cleared of what a killed agent left there.
    pub fn free_socket_path(&self) -> anyhow::Result<PathBuf> {
        let path = socket_path(&self.path);
        remove_file(&path)?;
        Ok(path)
    }

    /// Of the manifests at `config`. `is_unused` if no earlier agent has left ports or pins.
    pub fn copies(&self, config: &Path, is_unused: bool) -> anyhow::Result<Copies> {
        let folder = self.path.join(COPIES);
        if let (Ok(config), Ok(folder)) = (config.canonicalize(), folder.canonicalize())
            && config.starts_with(&folder)
        {
            let folder = folder.display();
            bail!("--config is in {folder}, which the agent rewrites; copy it elsewhere first");
        }
        Ok(Copies::open(folder, config, is_unused))
    }

    pub fn load_record(&self) -> anyhow::Result<Record> {
        let (path, spare) = (self.path.join(GRANTS), self.path.join(GRANTS_SPARE));
        // A person, or a version that knows no spare, may have written the record since.
        let written = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
        let is_newer = written(&spare) >= written(&path);
        let spared =
            spare::read(&spare).with_context(|| format!("cannot read {}", spare.display()))?;
        let (bytes, path) = match spared.filter(|_| is_newer) {
            Some(bytes) => (Ok(bytes), spare),
            None => (fs::read(&path), path),
        };
        let shown = path.display();
        let bytes = match bytes {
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

    /// After a crash, the record is either an older one or the new one. On a failure it goes to the
    /// spare file if it can, and the error says whether it has.
    pub fn save_record(&self, record: &Record) -> anyhow::Result<()> {
        let [draft, path, spare] =
            [GRANTS_DRAFT, GRANTS, GRANTS_SPARE].map(|it| self.path.join(it));
        let bytes = serde_json::to_vec_pretty(record)?;
        let save = || -> io::Result<()> {
            let mut file = create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.folder.sync_all()?;
            spare::reset(&spare, bytes.len())
        };
        let Err(error) = save() else { return Ok(()) };
        let _ = fs::remove_file(&draft);
        let compact = serde_json::to_vec(record)?;
        let is_spared = |old: Vec<u8>| old.trim_ascii_end() == compact;
        let meanwhile = match spare::read(&spare).is_ok_and(|it| it.is_some_and(is_spared))
            || spare::write(&spare, compact).is_ok()
        {
            true => format!("the ports are kept in {GRANTS_SPARE}"),
            false => "a reboot may give the newest ports to other objects".into(),
        };
        bail!(
            "cannot write {}: {error}; make room in --state-dir, or make it writable. Until then, \
             {meanwhile}",
            path.display()
        )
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

        let refusal = remove(folder.path(), &[]).unwrap_err().to_string();
        assert!(refusal.contains("another smartnat agent"), "{refusal}");
        let mut copies = state.copies(Path::new("web.yaml"), false).unwrap();
        copies.save(Path::new("web.yaml"), Some("{}"));
        let copy = folder.path().join(COPIES).join("web.yaml");
        assert!(state.copies(&copy, false).is_err() && copy.exists());
        drop(state);
        fs::write(folder.path().join("notes"), "").unwrap();
        remove(folder.path(), &[]).unwrap();
        let left = fs::read_dir(folder.path()).unwrap();
        let left: Vec<_> = left.map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["notes"]);
    }

    #[test]
    fn a_record_that_cannot_be_replaced_goes_to_the_spare() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        state.save_record(&Record::default()).unwrap();
        let stored = r#"{"format": 1, "mappings": [{"namespace": "a", "name": "b", "ports": []}]}"#;
        let record: Record = serde_json::from_str(stored).unwrap();

        fs::create_dir(folder.path().join(GRANTS_DRAFT)).unwrap();
        let error = state.save_record(&record).unwrap_err().to_string();
        assert!(error.ends_with("are kept in grants.json.spare"), "{error}");
        assert_eq!(state.load_record().unwrap(), record);

        fs::remove_dir(folder.path().join(GRANTS_DRAFT)).unwrap();
        state.save_record(&Record::default()).unwrap();
        assert_eq!(
            spare::read(&folder.path().join(GRANTS_SPARE)).unwrap(),
            None
        );
    }

    #[test]
    fn a_copy_counts_only_for_its_own_config_and_while_it_is_current() {
        let folder = tempfile::tempdir().unwrap();
        let open = |config: &str| Copies::open(folder.path().join(COPIES), config.as_ref(), false);
        let [a, b, c] = ["x/a.yaml", "x/b.yaml", "x/c.yaml"].map(Path::new);
        let mut copies = open("x");
        assert_eq!(copies.load(a), LastGood::Unknown);
        for file in [a, b, c] {
            copies.save(file, Some("{}"));
        }
        copies.vouch([a, b].into_iter());
        copies.save(b, None);

        let expected = [
            LastGood::Text("{}".into()),
            LastGood::Unknown,
            LastGood::NeverRead,
        ];
        assert_eq!([a, b, c].map(|file| open("x").load(file)), expected);
        assert_eq!(open("y").load(a), LastGood::Unknown);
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
