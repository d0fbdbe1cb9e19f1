//! Reads the Rust files of one crate as tokens.

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow};
use proc_macro2::TokenStream;

use crate::shell::root;

pub struct SourceFile {
    /// From the repository's root.
    pub path: String,
    /// From the crate's root, such as `["status", "describe"]`.
    pub module: Vec<String>,
    pub tokens: TokenStream,
}

impl SourceFile {
    /// `path` is relative to `folder`, which holds the crate's root.
    pub fn parse(folder: &Path, path: &Path, text: &str) -> Result<Self> {
        let mut module: Vec<_> = (path.with_extension("").iter())
            .map(|part| part.to_string_lossy().into_owned())
            .collect();
        let is_top = module.len() == 1;
        module.pop_if(|last| last == "mod" || (is_top && (last == "lib" || last == "main")));
        let path = folder.join(path).display().to_string();
        let tokens = text.parse().map_err(|error| anyhow!("{path}: {error}"))?;
        Ok(Self {
            path,
            module,
            tokens,
        })
    }
}

pub fn read_tree(folder: &Path) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|it| it == "rs") {
            let (shown, inside) = (folder.strip_prefix(root())?, path.strip_prefix(folder)?);
            files.push(SourceFile::parse(
                shown,
                inside,
                &fs::read_to_string(&path)?,
            )?);
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
