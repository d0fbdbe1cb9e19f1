//! Which files a path stands for, and whether they have changed.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::finding::Finding;

/// `None` for a file that cannot be examined, such as a dangling link.
pub type Listing = BTreeMap<PathBuf, Option<Fingerprint>>;

/// A file's metadata, which changes whenever its content does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// The file itself, with every link followed.
    pub target: PathBuf,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// The path itself, or the manifests directly inside it, sorted.
pub fn files(path: &Path) -> Result<Vec<PathBuf>, Finding> {
    let list = || -> io::Result<_> {
        if !fs::metadata(path)?.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let mut files = Vec::new();
        for entry in fs::read_dir(path)? {
            files.extend(Some(entry?.path()).filter(|file| is_manifest(file)));
        }
        files.sort();
        Ok(files)
    };
    list().map_err(|error| Finding::about_file(path, format!("cannot be read: {error}")))
}

pub fn scan(path: &Path) -> Result<Listing, Finding> {
    let files = files(path)?.into_iter().map(|file| {
        let fingerprint = fingerprint(&file);
        (file, fingerprint)
    });
    Ok(files.collect())
}

pub fn fingerprint(file: &Path) -> Option<Fingerprint> {
    let target = fs::canonicalize(file).ok()?;
    let metadata = fs::metadata(&target).ok()?;
    Some(Fingerprint {
        target,
        inode: metadata.ino(),
        size: metadata.size(),
        changed: (metadata.ctime(), metadata.ctime_nsec()),
    })
}

/// Hidden files are skipped: they are editors' scratch files, or the internals of a ConfigMap
/// volume. So are special files, since opening a pipe would block.
fn is_manifest(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let name = name.to_ascii_lowercase();
    !name.starts_with('.')
        && [".yaml", ".yml", ".json"]
            .iter()
            .any(|end| name.ends_with(end))
        && fs::metadata(file).map_or(true, |metadata| metadata.is_file())
}
