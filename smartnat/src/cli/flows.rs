//! `smartnat flows`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use ipnet::IpNet;
use serde::Serialize;
use serde_json::json;
use smartnat_api::values;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::kill::Killer;
use smartnat_dataplane::inspect::{Maps, Names};

use super::Global;
use super::filter::Filter;
use super::layout::columns;
use super::output::{Format, Output, print, print_json};
use crate::text::{counted, show_seconds};

#[derive(clap::Args)]
pub struct Args {
    /// List at most so many; 0 lists all
    #[arg(
        long,
        env = "SMARTNAT_FLOWS_LIMIT",
        value_name = "N",
        default_value_t = 1000
    )]
    limit: usize,

    /// End every flow that the filters pick, instead of listing it
    #[arg(long, env = "SMARTNAT_FLOWS_KILL")]
    kill: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten, next_help_heading = "Filters")]
    filter: Filter,

    /// Only the flows of this pod, or of the pods in this prefix
    #[arg(long, env = "SMARTNAT_FILTER_POD", value_name = "PREFIX", value_parser = values::prefix)]
    pod: Option<IpNet>,
}

#[derive(Serialize)]
struct Listing {
    flows: Vec<Row>,
    /// Includes the flows that `--limit` leaves out.
    total: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    object: String,
    protocol: String,
    client: SocketAddr,
    public: SocketAddr,
    source_nat: Option<SocketAddr>,
    pod: SocketAddr,
    egress: bool,
    /// It is a copy of a flow that another node forwards.
    replica: bool,
    state: &'static str,
    expires_in_seconds: i64,
}

pub fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    if args.kill && args.filter == Filter::default() && args.pod.is_none() {
        eprintln!("error: --kill needs a filter; --from 0.0.0.0/0 picks every IPv4 flow");
        return Ok(ExitCode::from(2));
    }
    let maps = Maps::open(&global.pin_dir)?;
    let names = maps.names()?;
    let objects = args.filter.objects(&names)?;
    let wanted = |flow: &Flow| {
        args.filter.matches(flow, objects.as_deref())
            && args.pod.is_none_or(|net| net.contains(&flow.pod().ip()))
    };
    if args.kill {
        let killed = kill(&maps, wanted)?;
        match args.output.format {
            Format::Text => print(&format!("Ended {}.\n", counted(killed, "flow")))?,
            Format::Json => print_json(&json!({"killed": killed}))?,
        }
        return Ok(ExitCode::from(u8::from(killed == 0)));
    }

    let limit = if args.limit == 0 {
        usize::MAX
    } else {
        args.limit
    };
    let ((flows, total), now) = (maps.flows(wanted, limit)?, Now::read()?);
    let floating = maps.floating();
    let mut flows: Vec<_> = flows
        .iter()
        .map(|flow| {
            Row::of(
                flow,
                &names,
                now,
                floating.contains_key(&flow.public().ip()),
            )
        })
        .collect();
    flows.sort_by(|a, b| a.group().cmp(&b.group()));
    let listing = Listing { flows, total };
    match args.output.format {
        Format::Text => print(&text(&listing))?,
        Format::Json => print_json(&listing)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Collects the flows first, so that one which its sender reopens is not killed twice.
fn kill(maps: &Maps, wanted: impl Fn(&Flow) -> bool) -> Result<u64> {
    let (killer, mut keys) = (Killer::open(maps)?, Vec::new());
    maps.each_flow(1.0, |flow| keys.extend(wanted(&flow).then_some(flow.key)))?;
    keys.iter().map(|key| killer.kill(key).map(u64::from)).sum()
}

fn text(listing: &Listing) -> String {
    let groups = listing.flows.chunk_by(|a, b| a.group() == b.group());
    let mut sections: Vec<_> = groups.map(section).collect();
    sections.push(match (listing.flows.len(), listing.total) {
        (_, 0) => "No flows.\n".to_owned(),
        (shown, total) if shown < total => {
            format!("{shown} of {total} flows; add a filter, or use --limit 0.\n")
        }
        (_, total) => format!("{}.\n", counted(total, "flow")),
    });
    sections.join("\n")
}

fn section(flows: &[Row]) -> String {
    let first = &flows[0];
    let (object, protocol, public) = (&first.object, &first.protocol, first.public);
    let (title, header) = match first.egress {
        true => (
            format!("{object}  {protocol} egress from {}", public.ip()),
            ["POD", "SOURCE NAT", "DESTINATION", "STATE", "LEFT"],
        ),
        false => (
            format!("{object}  {protocol}://{public}"),
            ["CLIENT", "SOURCE NAT", "POD", "STATE", "LEFT"],
        ),
    };
    let rows = flows.iter().map(|flow| {
        let (from, to) = match flow.egress {
            true => (flow.pod, flow.client),
            false => (flow.client, flow.pod),
        };
        [
            from.to_string(),
            flow.source_nat.map_or("-".to_owned(), |it| it.to_string()),
            to.to_string(),
            flow.state.to_owned() + if flow.replica { " (copy)" } else { "" },
            show_seconds(flow.expires_in_seconds),
        ]
    });
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    format!("{title}\n{}", columns(&rows, 4))
}

impl Row {
    fn of(flow: &Flow, names: &Names, now: Now, floats: bool) -> Self {
        let has_expired = flow.has_expired(now.tick());
        Self {
            object: names.label(flow.object),
            protocol: flow.key.protocol.to_string(),
            client: flow.client(),
            public: flow.public(),
            source_nat: flow.source_nat(),
            pod: flow.pod(),
            egress: flow.is_egress(),
            replica: floats && !flow.is_carried,
            state: if has_expired { "expired" } else { flow.phase() },
            expires_in_seconds: now.seconds_until(flow.expires).max(0),
        }
    }

    /// The flows that are listed under one title.
    fn group(&self) -> impl Ord {
        let port = (!self.egress).then_some(self.public.port());
        (
            &self.object,
            self.egress,
            self.public.ip(),
            port,
            &self.protocol,
        )
    }
}
