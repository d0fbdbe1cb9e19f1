//! Builds the files of a release.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use smartnat_packaging::Release;

use crate::host::Built;
use crate::shell::{say, target_dir};

#[derive(clap::Args)]
pub struct Args {
    /// Pack this smartnat instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the files go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let binary = match &args.binary {
        Some(binary) => binary.clone(),
        None => Built::by("--locked --release --bin smartnat")?.program("smartnat")?,
    };
    let folder = args.out.clone().unwrap_or(target_dir()?.join("dist"));
    let release = Release::write(&binary, &folder)?;
    for file in [release.tarball, release.deb, release.image] {
        let megabytes = fs::metadata(&file)?.len() as f64 / 1e6;
        say(format!("wrote {} ({megabytes:.1} MB)", file.display()));
    }
    say(format!("wrote {}", release.sums.display()));
    Ok(())
}
