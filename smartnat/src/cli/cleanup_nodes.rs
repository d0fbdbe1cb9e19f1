//! `smartnat cleanup-nodes`, which the Job of `smartnat manifest --cleanup` runs.

use std::process::ExitCode;
use std::time::Duration;

use smartnat_api::values;
use smartnat_k8s::client;

use crate::cleanup_nodes;

#[derive(clap::Args)]
pub struct Args {
    /// Clean this node [default: every labelled node]
    #[arg(
        long,
        env = "SMARTNAT_NODE",
        value_name = "NAME",
        value_delimiter = ','
    )]
    node: Vec<String>,

    /// When to give up; the default is shorter than Helm's
    #[arg(long, env = "SMARTNAT_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "4m", value_parser = values::duration)]
    timeout: Duration,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let unfinished = tokio::runtime::Runtime::new()?.block_on(async {
        cleanup_nodes::run(client::new(None).await?, &args.node, args.timeout).await
    })?;
    for (node, why) in &unfinished {
        eprintln!("error: {node} may still forward, since {why}");
    }
    anyhow::ensure!(
        unfinished.is_empty(),
        "mend that, delete this Job, and apply `smartnat manifest --cleanup`; a reboot cleans a node too"
    );
    Ok(ExitCode::SUCCESS)
}
