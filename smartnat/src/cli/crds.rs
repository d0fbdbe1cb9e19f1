//! `smartnat crds`.

use std::process::ExitCode;

use serde_json::json;
use smartnat_api as api;

use super::output::{Format, Output, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match args.output.format {
        Format::Text => print(&yaml()?)?,
        Format::Json => {
            print_json(&json!({"apiVersion": "v1", "kind": "List", "items": api::definitions()}))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn yaml() -> anyhow::Result<String> {
    let definitions = api::definitions();
    let documents = definitions.iter().map(serde_saphyr::to_string);
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn the_committed_files_are_current() {
        let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../crds")).unwrap();
        let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        let read = |file| fs::read_to_string(file).unwrap();
        let committed: Vec<_> = files.iter().map(read).collect();
        assert!(
            committed.join("---\n") == super::yaml().unwrap(),
            "crds/ is out of date; run: cargo xtask crds"
        );
    }
}
