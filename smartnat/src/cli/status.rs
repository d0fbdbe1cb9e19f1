//! `smartnat status`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use comfy_table::{CellAlignment, ColumnConstraint};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use smartnat_api::kind::Kind;
use smartnat_api::status::{READY, Reason, Status, Summary};

use smartnat_core::status::condition;

use super::layout::{abbreviate, notes, plain_table};
use super::output::{Format, Output, print, print_json};
use super::{Global, sessions, status_accounts, status_pod};
use crate::accounts;
use crate::agent::socket::{self, List};

/// How many of each node's recent drops are shown.
const DROPS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

/// One object of the agent's answer.
#[derive(Deserialize)]
struct Item {
    kind: Kind,
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    status: Status<Shown>,
}

/// What the tables show of the fields that differ by kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    summary: Summary,
    url: String,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: Option<String>,
    name: String,
}

pub fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let list = socket::ask_status(&global.state_dir)?;
    match args.output.format {
        Format::Text => print(&text(&list)?)?,
        Format::Json => print_json(&list)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn text(list: &List) -> anyhow::Result<String> {
    if let Some(pod) = &list.pod {
        return Ok(status_pod::text(pod, &list.warnings));
    }
    let objects = list.items.iter().map(Item::deserialize);
    let objects = objects.collect::<Result<Vec<_>, _>>()?;
    let (accounts, bindings) = (accounts::accounts(list), accounts::bindings(list));
    let (forwarding, others): (Vec<_>, Vec<_>) = (objects.iter())
        .filter(|it| !matches!(it.kind, Kind::TunnelAccount | Kind::TunnelBinding))
        .partition(|it| it.kind.forwards());
    let mut sections = vec![match forwarding.is_empty() {
        false => overview(&forwarding),
        true if list.connector.is_some() => "No Tunnels or Ingresses.".into(),
        true if !bindings.is_empty() => String::new(),
        true if !accounts.is_empty() => "No Mappings or TunnelBindings.".into(),
        true => "No Mappings.".into(),
    }];
    let tables = [
        status_accounts::bindings(&bindings),
        sessions::table(&list.sessions, list.connector.as_ref()),
    ];
    sections.extend(tables.map(|it| it.trim_end().to_owned()));
    let now = Timestamp::now();
    let accounts = accounts
        .iter()
        .filter_map(|it| status_accounts::account(it, &list.sessions, now));
    sections.push(notes(
        others.iter().filter_map(|it| it.in_brief()).chain(accounts),
    ));
    sections.push(notes(interfaces(&objects)));
    sections.extend(objects.iter().map(Item::notes));
    let warnings = list.warnings.iter();
    sections.push(notes(warnings.map(|it| ("warning".into(), it.clone()))));
    sections.retain(|section| !section.is_empty());
    Ok(sections.join("\n\n") + "\n")
}

fn overview(objects: &[&Item]) -> String {
    let mut table = plain_table();
    table.set_header(["NAME", "ADDRESS", "PORTS", "READY", "PODS", "FLOWS", "PKTS"]);
    for object in objects {
        let summary = &object.status.details.summary;
        let counters = object.status.counters.clone().unwrap_or_default();
        let ready = condition::ready(&object.status.conditions);
        table.add_row([
            object.name(),
            summary.addresses.clone(),
            summary.ports.replace(',', ",\n"),
            ready.map_or("-", |ready| &ready.status).to_owned(),
            summary.backends.to_string(),
            abbreviate(counters.flows_active),
            abbreviate(counters.packets_in.saturating_add(counters.packets_out)),
        ]);
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, if index < 6 { 2 } else { 0 }));
        if index >= 2 {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
        if index >= 4 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn interfaces(objects: &[Item]) -> BTreeSet<(String, String)> {
    let nodes = objects
        .iter()
        .flat_map(|it| it.status.nodes.iter().chain(&it.status.edge_nodes));
    let lines = nodes.flat_map(|node| {
        node.interfaces.iter().map(|interface| {
            let mode = match interface.reason.as_str() {
                "" => interface.mode.clone(),
                reason => format!("{} ({reason})", interface.mode),
            };
            (format!("{} {}", node.name, interface.name), mode)
        })
    });
    lines.collect()
}

impl Item {
    fn name(&self) -> String {
        let Metadata { namespace, name } = &self.metadata;
        match (self.kind, namespace) {
            (Kind::Mapping, Some(namespace)) => format!("{namespace}/{name}"),
            (kind, Some(namespace)) => format!("{kind} {namespace}/{name}"),
            (kind, None) => format!("{kind} {name}"),
        }
    }

    /// One line about an object that forwards nothing itself, if it is ready.
    fn in_brief(&self) -> Option<(String, String)> {
        let ready = condition::ready(&self.status.conditions)?;
        let is_repeated = matches!(self.kind, Kind::PortReservation | Kind::DomainReservation)
            && !self.spec["owner"].is_null();
        let holding = self
            .status
            .conditions
            .iter()
            .filter(|it| it.status == "True");
        let messages: Vec<_> = holding.map(|it| it.message.as_str()).collect();
        (Reason::is_ready(&ready.reason) && !is_repeated)
            .then(|| (self.name(), messages.join("; ")))
    }

    /// Its name, and below that its problem, its failed backends and its drops. Empty if it has none.
    fn notes(&self) -> String {
        let ready = condition::ready(&self.status.conditions);
        let ready = ready.map(|it| (&it.reason, &it.message));
        // The entries of a pool and of a BGPPeer are summed up in its other conditions.
        let nodes = self.status.nodes.iter().filter(|_| self.kind.forwards());
        let problem = (ready.into_iter())
            .chain(nodes.map(|it| (&it.reason, &it.message)))
            .find(|(reason, _)| !Reason::is_ready(reason));
        let others = self.status.conditions.iter();
        let others = others.filter(|it| it.r#type != READY && it.status != "True");
        let others = others.map(|it| {
            format!(
                "{} is {}, {}: {}",
                it.r#type, it.status, it.reason, it.message
            )
        });
        let problems = problem.map(|(reason, message)| format!("{reason}: {message}"));
        let probes = self.status.nodes.iter().filter_map(|node| {
            let check = node.health_check.as_ref()?;
            let is_said = problem.is_some_and(|(_, message)| message.ends_with(&check.message));
            ((check.failed > 0 || check.probed == 0) && !is_said)
                .then(|| format!("on {}: {}", node.name, check.message))
        });
        let problems = problems.into_iter().chain(others).chain(probes);
        let dropped = self.status.counters.iter().flat_map(|it| &it.dropped);
        let dropped: Vec<_> = dropped.map(|(why, n)| format!("{n} {why}")).collect();
        let dropped = (!dropped.is_empty()).then(|| format!("dropped {}", dropped.join(", ")));
        let nodes = self.status.nodes.iter().chain(&self.status.edge_nodes);
        let recent = nodes.flat_map(|node| node.recent_drops.iter().take(DROPS_SHOWN));
        let recent = recent.map(|it| {
            let (time, source, protocol) = (&it.time, &it.source, &it.protocol);
            format!(
                "{time} {} {protocol} {source} > {}",
                it.reason, it.destination
            )
        });
        let mut table = plain_table();
        table.add_rows(problems.chain(dropped).chain(recent).map(|note| [note]));
        let Some(column) = table.column_mut(0) else {
            return String::new();
        };
        column.set_padding((2, 0));
        let (name, notes) = (self.name(), table.trim_fmt());
        // The table of bindings has no names, which are long.
        match &*self.status.details.url {
            url if self.kind == Kind::TunnelBinding && !url.is_empty() => {
                format!("{url}\n  {name}\n{notes}")
            }
            _ => format!("{name}\n{notes}"),
        }
    }
}
