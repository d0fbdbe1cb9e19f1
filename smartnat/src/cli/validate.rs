//! `smartnat validate`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgAction::Set;
use serde::Serialize;
use serde_json::{Value, json};
use smartnat_api::balancer::Classes;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::{Object, Spec};
use smartnat_api::status::Reason;
use smartnat_api::values;
use smartnat_config::files::{Finding, Manifests, Place};
use smartnat_core::compile::{Outcome, Settings, Snapshot, compile};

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

    /// Check them as `smartnat connect` would read them
    #[arg(long)]
    connector: bool,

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
        is_connector: args.connector,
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
    let is_connector = settings.is_connector;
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
    if is_connector {
        snapshot.assume_gateway();
    }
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
        report.add(&id, (&snapshot, &outcome), places[&id]);
    }
    // The pools are often kept apart from an application's files, whose hosts are checked all the same.
    if !is_connector && !snapshot.has_edge_pool() && add_edge_pools(&mut snapshot) {
        let outcomes = compile(&snapshot, &BTreeSet::new()).outcomes;
        for (id, outcome) in outcomes.iter().filter(|it| it.1.hosting().is_some()) {
            report.add(id, (&snapshot, outcome), places[id]);
        }
    }
    report.omitted_errors = keep_first(&mut report.errors);
    report.omitted_warnings = keep_first(&mut report.warnings);
    report
}

impl Report {
    fn add(&mut self, id: &Id, (snapshot, outcome): (&Snapshot, &Outcome), place: &Place) {
        let finding = |message: &String| Finding {
            place: place.clone(),
            object: Some(id.to_string()),
            message: message.clone(),
        };
        self.warnings.extend(outcome.warning.iter().map(finding));
        let skipped = outcome.hosting().into_iter().flat_map(|it| {
            [
                &it.skipped_rules,
                &it.refused_backends,
                &it.missing_backends,
            ]
        });
        for problem in outcome.problem.iter().chain(skipped.flatten()) {
            let findings = match problem.reason {
                // Reported already, each error with its own line.
                Reason::Invalid if snapshot.objects[id].spec.is_err() => return,
                // Offline, no node is known.
                Reason::AddressNotOnAnyNode | Reason::NoEligibleNode => continue,
                _ if problem.is_absence => &mut self.warnings,
                _ => &mut self.errors,
            };
            findings.push(finding(&problem.message));
        }
    }
}

/// Adds a pool with an edge under each name that an object with hosts asks for. Returns whether there
/// is any such object.
fn add_edge_pools(snapshot: &mut Snapshot) -> bool {
    let names = snapshot.objects.values().filter_map(|it| match &it.spec {
        Ok(Spec::Domain(spec)) => Some(spec.pool.as_deref()),
        _ => Some(it.routing()?.pool.as_deref()),
    });
    let names: BTreeSet<_> = names.map(|it| Key::new("", it.unwrap_or("edge"))).collect();
    let has_hosts = !names.is_empty();
    let spec = json!({"addresses": ["192.0.2.0/24"], "edge": {"baseDomain": "base.invalid"}});
    let pool = Object::read(Kind::AddressPool, &json!({"spec": spec}));
    for key in names {
        (snapshot.objects.entry(Kind::AddressPool.id(key))).or_insert_with(|| pool.clone());
    }
    has_hosts
}

/// Returns how many it has dropped.
fn keep_first(findings: &mut Vec<Finding>) -> usize {
    findings.sort();
    findings.dedup();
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
