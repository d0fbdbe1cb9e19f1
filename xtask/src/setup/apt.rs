//! apt with its state in a folder of ours.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, command};

/// It sees an empty machine, needs no root, and leaves the system's settings and lists as they are.
pub struct PrivateApt {
    folder: PathBuf,
    options: Vec<String>,
}

impl PrivateApt {
    /// It has the system's sources and keys, unless `options` name others.
    pub fn new(folder: &Path, options: &[&str]) -> Result<Self> {
        for partial in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(folder.join(partial))?;
        }
        fs::write(folder.join("status"), "")?;
        let apt = Self {
            folder: folder.to_owned(),
            options: options.iter().map(ToString::to_string).collect(),
        };
        // One broken source fails the update, and the others may still have what we need.
        let _ = apt.command("apt-get").args(["update", "-qq"]).run();
        Ok(apt)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut apt = command(program);
        apt.args(self.options.iter().flat_map(|option| ["-o", option]));
        for (option, place) in [
            ("Dir::State=", ""),
            ("Dir::State::lists=", "lists"),
            ("Dir::State::status=", "status"),
            ("Dir::Cache=", ""),
            ("Dir::Cache::archives=", "archives"),
        ] {
            let mut setting = OsString::from(option);
            setting.push(self.folder.join(place));
            apt.arg("-o").arg(setting);
        }
        apt
    }

    pub fn download(&self, package: &str) -> Result<Vec<PathBuf>> {
        let mut apt = self.command("apt-get");
        apt.current_dir(self.folder.join("archives"));
        apt.args(["download", "-qq", package]).run()?;
        self.downloaded()
    }

    pub fn download_with_dependencies(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let mut apt = self.command("apt-get");
        apt.args(["install", "--download-only", "--no-install-recommends"]);
        apt.args(["-qq", "--yes"]).args(packages).run()?;
        self.downloaded()
    }

    fn downloaded(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.folder.join("archives"))? {
            files.push(entry?.path());
        }
        files.retain(|file| file.extension().is_some_and(|it| it == "deb"));
        Ok(files)
    }
}
