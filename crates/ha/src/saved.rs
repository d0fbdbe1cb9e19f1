//! What must outlast a reboot: a drain, and the peers that this node last had.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use smartnat_core::ownership::{Ownership, Peer, PeerState};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::warn;

/// The node is drained while this file exists.
const DRAINED: &str = "drained";
const PEERS: &str = "peers.json";
const PEERS_DRAFT: &str = "peers.json.new";
/// What this crate keeps in the state folder.
pub const STATE_FILES: [&str; 3] = [DRAINED, PEERS, PEERS_DRAFT];

pub type SavedPeers = BTreeMap<SocketAddr, SavedPeer>;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedPeer {
    /// Its agent had been away for `--takeover-after`, so a new agent need not wait for it again.
    pub has_no_agent: bool,
}

#[derive(Clone)]
pub struct Saved(pub PathBuf);

impl Saved {
    pub fn is_drained(&self) -> bool {
        self.0.join(DRAINED).exists()
    }

    pub fn set_drained(&self, is_drained: bool) -> Result<()> {
        let path = self.0.join(DRAINED);
        let written = match is_drained {
            true => create(&path).map(drop),
            false => remove(&path),
        };
        (written.and_then(|()| File::open(&self.0)?.sync_all())).with_context(|| {
            let shown = path.display();
            format!("cannot change {shown}; make room in --state-dir, or make it writable")
        })
    }

    /// Keeps the file at the peers that `ownership` has. Returns only a failure.
    pub async fn follow(self, mut ownership: watch::Receiver<Arc<Ownership>>) -> Result<()> {
        let mut saved = self.peers().unwrap_or_default();
        loop {
            ownership.changed().await?;
            let describe = |peer: &Peer| {
                let was = saved.get(&peer.address).is_some_and(|it| it.has_no_agent);
                let has_no_agent =
                    peer.state == PeerState::NoAgent || was && peer.state == PeerState::Down;
                (peer.address, SavedPeer { has_no_agent })
            };
            let peers: SavedPeers = ownership.borrow().peers.iter().map(describe).collect();
            if peers != saved {
                saved = peers.clone();
                let folder = self.clone();
                spawn_blocking(move || folder.set_peers(&peers)).await?;
            }
        }
    }

    /// It is only a cache, so one that cannot be read counts as missing.
    pub fn peers(&self) -> Option<SavedPeers> {
        serde_json::from_slice(&fs::read(self.0.join(PEERS)).ok()?).ok()
    }

    fn set_peers(&self, peers: &SavedPeers) {
        let (draft, path) = (self.0.join(PEERS_DRAFT), self.0.join(PEERS));
        let save = || -> io::Result<()> {
            let mut file = create(&draft)?;
            file.write_all(&serde_json::to_vec(peers)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        if let Err(error) = save() {
            let shown = path.display();
            warn!("cannot write {shown}, so a restart may forget peers: {error}");
        }
    }
}

/// Other accounts may pass through the state folder.
fn create(path: &Path) -> io::Result<File> {
    (File::options().write(true).create(true).truncate(true))
        .mode(0o640)
        .open(path)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
