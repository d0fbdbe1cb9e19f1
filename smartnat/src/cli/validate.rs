//! `smartnat validate`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgAction::Set;
use serde::Serialize;
use serde_json::{Value, json};
use smartnat_api::balancer::Classes;
use smartnat_api::kind::Kind;
use smartnat_api::status::Reason;
use smartnat_api::values;
use smartnat_config::files::{Finding, Manifests};
use smartnat_core::compile::{Settings, Snapshot, compile};

use super::output::{Format, MAX_FINDINGS, Output, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders, checked together; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Also check the LoadBalancer Services that have no loadBalancerClass
    #[arg(long, env = "SMARTNAT_DEFAULT_LOAD_BALANCER", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    default_load_balancer: bool,

    /// Also check the Ingresses that have no class
    #[arg(long, env = "SMARTNAT_DEFAULT_INGRESS_CLASS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    default_ingress_class: bool,

    /// Accept upstreams outside their namespace, as an agent with this flag does
    #[arg(long, env = "SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    allow_external_upstreams: bool,

    /// Expect a Domain for every hostname, as an agent with this flag does
    #[arg(long, env = "SMARTNAT_REQUIRE_DOMAIN", value_name = "BOOL", value_parser = values::boolean)]
    #[arg(action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    require_domain: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    errors: Vec<Finding>,
    /// Missing objects that a cluster may supply, and values that a cluster would refuse.
    warnings: Vec<Finding>,
    /// How many more there are than the lists hold.
    #[serde(skip_serializing_if = "is_zero")]
    omitted_errors: usize,
    #[serde(skip_serializing_if = "is_zero")]
    omitted_warnings: usize,
    /// As they were understood.
    mappings: Vec<Value>,
    /// The same for the other kinds that have a status.
    others: Vec<Value>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let paths = args.paths.iter().map(|path| match path.to_str() {
        Some("-") => "/dev/stdin".into(),
        _ => path.clone(),
    });
    let manifests = Manifests::read(&paths.collect::<Vec<_>>());
    let manifests = manifests.serving(
        Classes::new(args.default_load_balancer),
        args.default_ingress_class,
    );
    let settings = Settings {
        allow_external_upstreams: args.allow_external_upstreams,
        require_domain: args.require_domain,
        ..Settings::default()
    };
    let report = check(&manifests, settings, args.output.format);
    match args.output.format {
        Format::Text => print(&text(&report))?,
        Format::Json => print_json(&report)?,
    }
    Ok(ExitCode::from(u8::from(!report.errors.is_empty())))
}

fn check(manifests: &Manifests, settings: Settings, format: Format) -> Report {
    let mut snapshot = Snapshot::new(settings);
    let mut report = Report {
        errors: [manifests.failures.clone(), manifests.fill(&mut snapshot)].concat(),
        warnings: manifests.refused_by_cluster().collect(),
        omitted_errors: 0,
        omitted_warnings: 0,
        mappings: Vec::new(),
        others: Vec::new(),
    };
    let places = manifests.places();
    for (id, outcome) in compile(&snapshot, &BTreeSet::new()).outcomes {
        let list = if id.kind == Kind::Mapping {
            &mut report.mappings
        } else {
            &mut report.others
        };
        // A long policy takes many times its own size as JSON.
        let spec = snapshot.objects[&id].spec.as_ref().ok();
        let spec = spec.filter(|_| matches!(format, Format::Json));
        let (backends, has_more) = outcome.listed_backends();
        let mut entry = json!({
            "kind": id.kind,
            "namespace": *id.key.namespace,
            "name": *id.key.name,
            "spec": spec.map(|spec| spec.to_json()),
            "backends": backends,
        });
        if has_more {
            entry["hasMoreBackends"] = true.into();
        }
        list.push(entry);
        report
            .warnings
            .extend(outcome.warning.map(|message| Finding {
                place: places[&id].clone(),
                object: Some(id.to_string()),
                message,
            }));
        let Some(problem) = outcome.problem else {
            continue;
        };
        let findings = match problem.reason {
            // Reported already, each error with its own line.
            Reason::Invalid => continue,
            // Offline, no node is known.
            Reason::AddressNotOnAnyNode | Reason::NoEligibleNode => continue,
            _ if problem.is_absence => &mut report.warnings,
            _ => &mut report.errors,
        };
        findings.push(Finding {
            place: places[&id].clone(),
            object: Some(id.to_string()),
            message: problem.message,
        });
    }
    report.omitted_errors = keep_first(&mut report.errors);
    report.omitted_warnings = keep_first(&mut report.warnings);
    report
}

/// Returns how many it has dropped.
fn keep_first(findings: &mut Vec<Finding>) -> usize {
    findings.sort();
    findings.drain(MAX_FINDINGS.min(findings.len())..).count()
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn text(report: &Report) -> String {
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let lines = |severity, findings: &[Finding], omitted| {
        let more = (omitted > 0).then(|| format!("and {omitted} more"));
        let all = findings.iter().map(ToString::to_string).chain(more);
        all.map(|it| format!("{severity}: {it}\n"))
            .collect::<String>()
    };
    let errors = lines("error", &report.errors, report.omitted_errors);
    let warnings = lines("warning", &report.warnings, report.omitted_warnings);
    let others = match report.others.len() {
        0 => String::new(),
        others => count(others, "other object") + ", ",
    };
    let total = format!(
        "{}, {others}{}, {}\n",
        count(report.mappings.len(), Kind::Mapping.name()),
        count(report.errors.len() + report.omitted_errors, "error"),
        count(report.warnings.len() + report.omitted_warnings, "warning"),
    );
    errors + &warnings + &total
}
