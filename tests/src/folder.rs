//! Folders that only this process and its children see.

use std::ops::Deref;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use tempfile::TempDir;

use crate::sys;

/// Removed when dropped, and by the kernel when the process dies.
pub struct Folder {
    directory: TempDir,
    mounted: bool,
}

impl Folder {
    /// An empty folder for ordinary files.
    pub fn scratch() -> Self {
        let directory = tempfile::Builder::new()
            .prefix("lab-")
            .tempdir_in(sys::scratch())
            .expect("create a scratch folder");
        Self {
            directory,
            mounted: false,
        }
    }

    /// An empty BPF file system.
    pub fn bpffs() -> Self {
        Self::mount("bpf")
    }

    pub(crate) fn mount(kind: &str) -> Self {
        let mut folder = Self::scratch();
        mount(
            Some(kind),
            &*folder,
            Some(kind),
            MsFlags::empty(),
            None::<&str>,
        )
        .unwrap_or_else(|error| panic!("cannot mount a {kind} file system: {error}"));
        folder.mounted = true;
        folder
    }
}

impl Deref for Folder {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.mounted && umount2(self.directory.path(), MntFlags::MNT_DETACH).is_err() {
            // Never delete through a mount; it goes with the process.
            self.directory.disable_cleanup(true);
        }
    }
}
