//! `smartnat manifest`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use clap::ArgAction::Set;
use serde_json::{Value, json};
use smartnat_api::values;
use smartnat_config::manifest::{self, ConnectorFlags, LOCAL_IMAGE, Overrides};
use smartnat_config::{files, yaml};

use super::output::{Format, Output, print_json, print_yaml};

#[derive(clap::Args)]
pub struct Args {
    /// Apply this file's spec.components.*.kubeSpec; - is standard input
    #[arg(short, long, env = "SMARTNAT_FILE")]
    file: Option<PathBuf>,

    /// The image, as your registry has it
    #[arg(long, env = "SMARTNAT_IMAGE")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,

    /// The namespace to install in [default: smartnat]
    #[arg(short, long, env = "SMARTNAT_NAMESPACE", value_parser = values::name)]
    namespace: Option<String>,

    /// Also serve LoadBalancer Services that have no loadBalancerClass
    #[arg(long, env = "SMARTNAT_DEFAULT_LOAD_BALANCER", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_missing_value = "true")]
    default_load_balancer: Option<bool>,

    /// Also run `--role return` on every node, so that pods there see their clients
    #[arg(long, env = "SMARTNAT_RETURN_PATH", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_missing_value = "true")]
    return_path: Option<bool>,

    /// Also run `smartnat edge` on the NAT nodes, to serve hostnames
    #[arg(long, env = "SMARTNAT_EDGE", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_missing_value = "true")]
    edge: Option<bool>,

    /// Install a connector, which dials a gateway elsewhere, instead of a gateway
    #[arg(long, env = "SMARTNAT_CONNECTOR", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, default_missing_value = "true")]
    connector: Option<bool>,

    /// The Secret whose entry api-key has the connector's key [default: smartnat-api-key]
    #[arg(long, env = "SMARTNAT_EXISTING_SECRET", value_name = "NAME", value_parser = values::name)]
    existing_secret: Option<String>,

    /// The one namespace that the connector serves [default: all]
    #[arg(long, env = "SMARTNAT_WATCH_NAMESPACE", value_name = "NAME", value_parser = values::name)]
    watch_namespace: Option<String>,

    /// Print the Job that detaches smartnat from the NAT nodes instead
    #[arg(long, env = "SMARTNAT_CLEANUP")]
    cleanup: bool,

    /// With --cleanup: clean this node [default: every labelled node]
    #[arg(
        long,
        env = "SMARTNAT_NODE",
        value_name = "NAME",
        value_delimiter = ','
    )]
    #[arg(requires = "cleanup")]
    node: Vec<String>,

    /// Add the cleanup as hooks, which Argo CD runs when the Application is deleted
    #[arg(long, env = "SMARTNAT_ARGOCD", conflicts_with = "cleanup")]
    argocd: bool,

    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let overrides = Overrides {
        image: args.image.clone(),
        namespace: args.namespace.clone(),
        default_load_balancer: args.default_load_balancer,
        return_path: args.return_path,
        edge: args.edge,
        connector: ConnectorFlags {
            is_enabled: args.connector,
            existing_secret: args.existing_secret.clone(),
            watch_namespace: args.watch_namespace.clone(),
        },
        nodes: args.node.clone(),
    };
    let manifest = match &args.file {
        None => manifest::render(&Value::Null, &overrides)?,
        Some(path) => (read(path).and_then(|file| manifest::render(&file, &overrides)))
            .with_context(|| path.display().to_string())?,
    };
    anyhow::ensure!(
        !(manifest.cleanup.is_empty() && (args.cleanup || args.argocd)),
        "a connector leaves nothing to clean up; remove --cleanup or --argocd"
    );
    if manifest.image == LOCAL_IMAGE {
        eprintln!("note: no registry has {LOCAL_IMAGE}. Import it on the nodes,");
        eprintln!("      or push it to yours and give --image.");
    }
    let objects = match args.cleanup {
        true => manifest.cleanup,
        false if args.argocd => manifest.for_argocd(),
        false => manifest.install,
    };
    match args.output.format {
        Format::Text => print_yaml(&objects)?,
        Format::Json => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> anyhow::Result<Value> {
    let path = if path == "-" {
        "/dev/stdin".as_ref()
    } else {
        path
    };
    let text = files::read_text(path).map_err(|finding| anyhow!(finding.message))?;
    let mut documents = yaml::values(&text)?;
    anyhow::ensure!(documents.len() <= 1, "holds several documents; keep one");
    Ok(documents.pop().unwrap_or_default())
}
