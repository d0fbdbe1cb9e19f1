//! The root cgroup of a node.
//!
//! It is a child of this process's own in the v2 hierarchy, which machines with v1 controllers
//! mount too. The node uses no controller, so none need be delegated and the caller's limits hold.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, io, process, thread};

const PREFIX: &str = "smartnat-lab-";

/// Removed when dropped. One that a killed test leaves is empty, and the next test removes it.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let parent = own();
        remove_stale(&parent);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let path = parent.join(format!("{PREFIX}{}-{count}", process::id()));
        fs::create_dir(&path)
            .unwrap_or_else(|error| panic!("cannot make {}: {error}", path.display()));
        Self(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The node's processes are still dying. No panic here: the test may be failing already.
        for _ in 0..600 {
            if remove(&self.0).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        eprintln!("cannot remove {}", self.0.display());
    }
}

fn own() -> PathBuf {
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let mount = (mounts.iter())
        .find(|mount| mount.join("cgroup.controllers").exists())
        .expect("a node needs cgroup2, at /sys/fs/cgroup or /sys/fs/cgroup/unified");
    let memberships = fs::read_to_string("/proc/self/cgroup").expect("read the cgroups");
    let path = memberships.lines().find_map(|it| it.strip_prefix("0::/"));
    mount.join(path.unwrap_or_default())
}

fn remove_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let owner = name.strip_prefix(PREFIX).and_then(|it| it.split_once('-'));
        if owner.is_some_and(|(id, _)| !Path::new("/proc").join(id).exists()) {
            let _ = remove(&entry.path());
        }
    }
}

fn remove(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}
