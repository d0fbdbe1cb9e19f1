//! What must outlast a reboot: a drain, and the peers that the cluster last listed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

/// The node is drained while this file exists.
const DRAINED: &str = "drained";
const PEERS: &str = "peers.json";
const PEERS_DRAFT: &str = "peers.json.new";
/// What this crate keeps in the state folder.
pub const STATE_FILES: [&str; 3] = [DRAINED, PEERS, PEERS_DRAFT];

#[derive(Clone)]
pub struct Saved(pub PathBuf);

impl Saved {
    pub fn is_drained(&self) -> bool {
        self.0.join(DRAINED).exists()
    }

    pub fn set_drained(&self, is_drained: bool) -> Result<()> {
        let path = self.0.join(DRAINED);
        let written = match is_drained {
            true => File::create(&path).map(drop),
            false => remove(&path),
        };
        (written.and_then(|()| File::open(&self.0)?.sync_all())).with_context(|| {
            let shown = path.display();
            format!("cannot change {shown}; make room in --state-dir, or make it writable")
        })
    }

    /// It is only a cache, so one that cannot be read counts as missing.
    pub fn peers(&self) -> Option<BTreeSet<SocketAddr>> {
        serde_json::from_slice(&fs::read(self.0.join(PEERS)).ok()?).ok()
    }

    pub fn set_peers(&self, peers: &BTreeSet<SocketAddr>) {
        let (draft, path) = (self.0.join(PEERS_DRAFT), self.0.join(PEERS));
        let save = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(peers)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        if let Err(error) = save() {
            let shown = path.display();
            warn!("cannot write {shown}, so a restart needs the API server to find peers: {error}");
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
