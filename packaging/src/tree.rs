//! The files of one package, before they are packed.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{REPOSITORY, read};

/// Its modes do not depend on the umask.
pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Result<Self> {
        let tree = Self(tempfile::tempdir()?);
        set_mode(tree.root(), 0o755)?;
        Ok(tree)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let place = self.place(path)?;
        fs::write(&place, content)?;
        set_mode(&place, mode)
    }

    pub fn copy(&self, path: &str, source: &Path, mode: u32) -> Result<()> {
        let place = self.place(path)?;
        fs::copy(source, &place).with_context(|| format!("cannot copy {}", source.display()))?;
        set_mode(&place, mode)
    }

    /// Copies files and folders of the repository into `folder`, under their own paths.
    pub fn include(&self, folder: &str, paths: &[&str]) -> Result<()> {
        for path in paths {
            let source = Path::new(REPOSITORY).join(path);
            if !source.is_dir() {
                self.copy(&format!("{folder}/{path}"), &source, 0o644)?;
                continue;
            }
            for entry in fs::read_dir(source)? {
                let inner = format!("{path}/{}", entry?.file_name().display());
                self.include(folder, &[&inner])?;
            }
        }
        Ok(())
    }

    /// Copies a program without its symbols.
    pub fn strip(&self, path: &str, source: &Path) -> Result<()> {
        let place = self.place(path)?;
        read(Command::new("strip").arg("-o").arg(&place).arg(source))?;
        set_mode(&place, 0o755)
    }

    pub fn link(&self, path: &str, target: &str) -> Result<()> {
        Ok(symlink(target, self.place(path)?)?)
    }

    /// Writes a tar file that depends on neither the time nor the user. A name that ends in `.gz`
    /// compresses it.
    pub fn archive(&self, destination: &Path) -> Result<()> {
        let entries = fs::read_dir(self.root())?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<Result<Vec<_>>>()?;
        names.sort();
        let mut tar = Command::new("tar");
        tar.args(["--create", "--auto-compress", "--sort=name", "--mtime=@1"]);
        tar.args(["--owner=0", "--group=0", "--numeric-owner", "--file"]);
        tar.arg(destination).arg("--directory").arg(self.root());
        read(tar.args(names)).map(drop)
    }

    /// Where `path` goes, with the folders above it made.
    pub fn place(&self, path: &str) -> Result<PathBuf> {
        let mut place = self.root().to_owned();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if !place.exists() {
                fs::create_dir(&place)?;
                set_mode(&place, 0o755)?;
            }
            place.push(name);
        }
        Ok(place)
    }
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
