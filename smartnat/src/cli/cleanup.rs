//! `smartnat cleanup`

use std::process::ExitCode;

use serde_json::json;
use smartnat_config::state;
use smartnat_dataplane as dataplane;

use super::Global;
use super::output::{Format, Output, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let hooks = dataplane::cleanup(&global.pin_dir)?;
    let files = [&smartnat_ha::STATE_FILES[..], &crate::agent::STATE_FILES].concat();
    state::remove(&global.state_dir, &files)?;
    let pins = global.pin_dir.display();
    match (args.output.format, hooks) {
        (Format::Json, _) => print_json(
            &json!({"pinsRemoved": hooks.is_some(), "hooksDetached": hooks.unwrap_or(0)}),
        )?,
        (Format::Text, Some(hooks)) => print(&format!(
            "Detached from {hooks} hooks and removed the pins in {pins}.\n"
        ))?,
        (Format::Text, None) => print(&format!("Nothing is pinned in {pins}.\n"))?,
    }
    Ok(ExitCode::SUCCESS)
}
