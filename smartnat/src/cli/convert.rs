//! `smartnat convert`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use serde_json::json;
use smartnat_api::field::escape;
use smartnat_config::convert::{Options, Severity, convert};

use super::output::{Format, MAX_FINDINGS, Output, print_json, print_yaml};

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders, converted together; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let paths = args.paths.iter().map(|path| match path.to_str() {
        Some("-") => "/dev/stdin".into(),
        _ => path.clone(),
    });
    let (resources, notes) = convert(&paths.collect::<Vec<_>>(), &args.options);
    // Nobody reading the notes is no reason to withhold the resources.
    let note = |line: String| drop(writeln!(io::stderr(), "{}", escape(&line)));
    let mut counts = BTreeMap::new();
    for (finding, severity) in &notes {
        let count = counts.entry(severity).or_insert(0);
        *count += 1;
        if *count <= MAX_FINDINGS {
            note(format!("{severity}: {finding}"));
        }
    }
    for (severity, count) in counts.into_iter().filter(|it| it.1 > MAX_FINDINGS) {
        let more = count - MAX_FINDINGS;
        note(format!(
            "{severity}: and {more} more; convert fewer objects at once to see them"
        ));
    }
    let failed = notes.iter().any(|(_, it)| *it == Severity::Error);
    if resources.is_empty() {
        bail!(match failed {
            true => "nothing was converted; correct the errors above",
            false =>
                "nothing to convert; give MetalLB's pools or peers, Cilium's pools, kube-vip's \
                 ConfigMap, Tuna's, ngrok's or Tsunaro's objects, Ingresses of the classes nginx, \
                 ngrok or tuna, or ingress-nginx's tcp or udp ConfigMap",
        });
    }
    match args.output.format {
        Format::Text => print_yaml(&resources)?,
        Format::Json => {
            print_json(&json!({"apiVersion": "v1", "kind": "List", "items": resources}))?;
        }
    }
    Ok(ExitCode::from(u8::from(failed)))
}
