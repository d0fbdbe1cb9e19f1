//! The part of the state folder that the edge's account can reach.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::Context;

const FOLDER: &str = "edge";
const SOCKET: &str = "agent.sock";
const ACME: &str = "acme";
const OTHERS: u32 = 0o007;

pub fn socket_path(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join(SOCKET)
}

/// Where an edge that runs from files keeps its ACME account and certificates.
pub fn acme_path(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join(ACME)
}

/// Where to listen, cleared of what an earlier agent left there. The folder is kept, since the
/// edge's pod mounts it.
pub fn free_socket_path(state_dir: &Path) -> anyhow::Result<PathBuf> {
    let (folder, path) = (state_dir.join(FOLDER), socket_path(state_dir));
    (DirBuilder::new().recursive(true).create(&folder))
        .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o755)))
        .and_then(|()| ignore_absence(fs::remove_file(&path)))
        .with_context(|| format!("cannot prepare {}", folder.display()))?;
    Ok(path)
}

/// Takes other accounts' rights to all but the edge's folder. Earlier releases relied on the state
/// folder to keep them out.
pub fn close_the_rest(state_dir: &Path) -> io::Result<()> {
    // A folder that anyone may list is its owner's choice, and may hold other programs' files.
    if state_dir.metadata()?.mode() & 0o004 != 0 {
        return Ok(());
    }
    for entry in fs::read_dir(state_dir)? {
        let entry = entry?;
        let close = |found: Metadata| {
            if found.is_symlink() || found.mode() & OTHERS == 0 || entry.file_name() == FOLDER {
                return Ok(());
            }
            fs::set_permissions(entry.path(), Permissions::from_mode(found.mode() & !OTHERS))
        };
        ignore_absence(entry.metadata().and_then(close))?;
    }
    Ok(())
}

/// Call [`close_the_rest`] first.
pub fn let_others_pass(state_dir: &Path) -> io::Result<()> {
    match state_dir.metadata()?.mode() {
        mode if mode & 0o001 != 0 => Ok(()),
        mode => fs::set_permissions(state_dir, Permissions::from_mode(mode | 0o001)),
    }
}

pub fn make_acme_folder(state_dir: &Path) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(0o750)).create(state_dir)?;
    (DirBuilder::new().recursive(true).mode(0o700)).create(acme_path(state_dir))
}

/// Makes the ACME folder, for this account alone.
pub fn give_acme_folder(state_dir: &Path, uid: u32) -> io::Result<()> {
    let path = acme_path(state_dir);
    make_acme_folder(state_dir)?;
    let owner = path.symlink_metadata()?.uid();
    // `smartnat key create` may have put the gateway's key there as root.
    if owner == 0 {
        for entry in fs::read_dir(&path)? {
            lchown(entry?.path(), Some(uid), None)?;
        }
    }
    match owner == uid {
        true => Ok(()),
        false => lchown(&path, Some(uid), None),
    }
}

/// Certificates are kept, since an ACME server limits how often it issues the same one.
pub(super) fn remove(state_dir: &Path) -> anyhow::Result<()> {
    let path = socket_path(state_dir);
    ignore_absence(fs::remove_file(&path))
        .with_context(|| format!("cannot delete {}", path.display()))?;
    for folder in [acme_path(state_dir), state_dir.join(FOLDER)] {
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}

fn ignore_absence(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
