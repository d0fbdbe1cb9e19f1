//! The agent's configuration file.

use std::fs;
use std::path::PathBuf;

use crate::Folder;

/// The file behind `--config`.
pub struct Config {
    folder: Folder,
}

impl Config {
    pub fn new(text: &str) -> Self {
        let config = Self {
            folder: Folder::scratch(),
        };
        config.replace(text);
        config
    }

    /// The agent sees either the old text or the new.
    pub fn replace(&self, text: &str) {
        let draft = self.folder.join(".draft");
        fs::write(&draft, text).expect("write the new config");
        fs::rename(draft, self.path()).expect("replace the config");
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("config.yaml")
    }
}
