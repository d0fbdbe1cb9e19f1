//! The folder on a BPF file system that keeps maps and links while no agent runs.
//!
//! ```text
//! v1/maps/NAME       v1/programs/NAME       v1/links/{xdp,tcx,clsact}-IFINDEX
//!                                           v1/links/lookup
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{MapError, MapInfo};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use smartnat_common::LAYOUT;
use smartnat_common::maps::{self, Map};

pub const MAPS: &str = "maps";
pub const PROGRAMS: &str = "programs";
pub const LINKS: &str = "links";

pub const PRIVILEGE: &str =
    "smartnat needs root, or the capabilities BPF, NET_ADMIN and PERFMON, and Linux 6.1 or later";

/// The pin folder. It holds a lock against other agents, unless it came from [`Pins::existing`].
pub struct Pins {
    root: PathBuf,
    lock: Option<File>,
}

/// Tells a file from a later one at the same path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(Self::of)
    }

    fn of(metadata: fs::Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

impl Pins {
    /// Makes the folder if need be, and refuses one that this version cannot read.
    pub fn open(root: &Path) -> Result<Self> {
        let shown = root.display();
        require_bpffs(root)?;
        fs::create_dir_all(root).with_context(|| {
            format!(
                "cannot create {shown}; run as root, and use no dot in a name on a BPF file system"
            )
        })?;
        let pins = Self::lock(root)?;
        if let Some(newer) = pins.layouts()?.into_iter().find(|&layout| layout > LAYOUT) {
            bail!(
                "{shown} holds layout {newer}, from a newer smartnat, and this one knows layout \
                 {LAYOUT}. Forwarding goes on. Run the newer one, or its `smartnat cleanup`, which \
                 ends every connection"
            );
        }
        pins.make_folders()?;
        Ok(pins)
    }

    /// Makes whatever folder is missing. If the path no longer leads to the folder that was locked,
    /// it locks the one that is there now.
    pub fn reopen(&mut self) -> Result<()> {
        let locked = self.lock.as_ref().and_then(|lock| lock.metadata().ok());
        if locked.is_some_and(|locked| Inode::at(&self.root) == Some(Inode::of(locked))) {
            return self.make_folders();
        }
        *self = Self::open(&self.root)?;
        Ok(())
    }

    /// Opens the folder without locking it, to inspect it whether or not an agent runs.
    pub fn existing(root: &Path) -> Result<Self> {
        let shown = root.display();
        let pins = Self {
            root: root.to_owned(),
            lock: None,
        };
        let hint = || format!("cannot read {shown}; run as root");
        let layouts = pins.layouts().with_context(hint)?;
        if let Some(other) = layouts.iter().find(|_| !layouts.contains(&LAYOUT)) {
            bail!(
                "{shown} holds layout {other}, and this smartnat knows layout {LAYOUT}; use the \
                 agent's own binary"
            );
        }
        match fs::metadata(pins.map_path(maps::SETTINGS.name())) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("nothing is pinned in {shown}; start `smartnat run`, or give its --pin-dir")
            }
            found => found.with_context(hint)?,
        };
        Ok(pins)
    }

    pub fn lock(root: &Path) -> Result<Self> {
        let shown = root.display();
        require_bpffs(root)?;
        let lock = File::open(root).with_context(|| format!("cannot open {shown}; run as root"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another smartnat agent is using {shown}; stop it first, or use another --pin-dir"
                )
            }
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock {shown}"));
            }
        }
        Ok(Self {
            root: root.to_owned(),
            lock: Some(lock),
        })
    }

    pub fn layouts(&self) -> Result<Vec<u32>> {
        let version = |name: String| name.strip_prefix('v')?.parse().ok();
        Ok(names(&self.root)?.into_iter().filter_map(version).collect())
    }

    pub fn layout(&self, layout: u32) -> PathBuf {
        self.root.join(format!("v{layout}"))
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.layout(LAYOUT).join(name)
    }

    pub fn map_path(&self, name: &str) -> PathBuf {
        self.folder(MAPS).join(name)
    }

    /// Opens a pinned map with the types that the registry gives it.
    pub fn map<H>(&self, map: Map<H>) -> Result<H>
    where
        H: TryFrom<aya::maps::Map, Error = MapError>,
    {
        (map.open(&self.folder(MAPS))).with_context(|| self.cannot_open(map.name()))
    }

    /// `None` if no map is pinned under this name.
    pub fn max_entries(&self, name: &str) -> Result<Option<u32>> {
        let path = self.map_path(name);
        if !path.try_exists()? {
            return Ok(None);
        }
        let info = MapInfo::from_pin(path).with_context(|| self.cannot_open(name))?;
        Ok(Some(info.max_entries()))
    }

    fn make_folders(&self) -> Result<()> {
        for folder in [MAPS, PROGRAMS, LINKS].map(|name| self.folder(name)) {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(())
    }

    fn cannot_open(&self, name: &str) -> String {
        let path = self.map_path(name);
        format!("cannot open the map {} ({PRIVILEGE})", path.display())
    }
}

/// The file names in a folder. A missing folder counts as empty.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect(),
    }
}

pub fn remove(pin: &Path) -> Result<()> {
    match fs::remove_file(pin) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", pin.display())),
    }
}

pub fn require_bpffs(root: &Path) -> Result<()> {
    let absolute = std::path::absolute(root)?;
    let nearest = absolute.ancestors().find_map(|folder| statfs(folder).ok());
    ensure!(
        nearest.is_some_and(|found| found.filesystem_type() == BPF_FS_MAGIC),
        "{} is not on a BPF file system; run `mount -t bpf bpf /sys/fs/bpf` (in Kubernetes, set the \
         chart's agent.mountBpffs=true, or spec.mountBpffs for `smartnat manifest`), or point --pin-dir into one",
        root.display()
    );
    Ok(())
}
