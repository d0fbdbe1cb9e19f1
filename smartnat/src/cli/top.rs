//! `smartnat top`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use smartnat_api::status::Counters;
use smartnat_api::values;
use smartnat_core::tunnel::SessionStatus;

use super::layout::{abbreviate, columns, notes};
use super::output::{Format, Output, stream, stream_json, stream_raw};
use super::top_source::{Reading, Source, Table};
use super::{Global, sessions};
use crate::agent::socket::ConnectorState;
use crate::text::{brief, counted};

const CLEAR: &str = "\x1b[H\x1b[J";
/// The width that is left beside the columns of numbers.
const NAME_WIDTH: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    /// The time that each sample covers
    #[arg(long, env = "SMARTNAT_TOP_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "1s", value_parser = values::duration)]
    interval: Duration,

    /// Stop after so many samples [default: never on a terminal, else 1]
    #[arg(long, env = "SMARTNAT_TOP_COUNT", value_name = "N", value_parser = values::count)]
    count: Option<u32>,

    /// Show the busiest so many objects and sessions; JSON has all
    #[arg(
        long,
        env = "SMARTNAT_TOP_ROWS",
        value_name = "N",
        default_value_t = 15
    )]
    rows: usize,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Sample {
    time: String,
    /// IPv4, then IPv6. A connector has none.
    tables: Vec<Table>,
    /// The busiest first.
    objects: Vec<Rates>,
    /// Those with the most streams first.
    sessions: Vec<SessionStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connector: Option<ConnectorState>,
}

/// All but `flows_active` are for one second.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    object: String,
    packets_in: f64,
    packets_out: f64,
    bits_in: f64,
    bits_out: f64,
    flows_active: u64,
    flows_opened: f64,
    dropped: BTreeMap<String, f64>,
}

pub fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let mut source = Source::open(global)?;
    let is_terminal = io::stdout().is_terminal();
    let count = args.count.unwrap_or(if is_terminal { u32::MAX } else { 1 });
    let (mut then, mut before) = (Instant::now(), source.counters()?);
    for index in 0..count {
        thread::sleep(args.interval);
        let (now, after) = (Instant::now(), source.counters()?);
        let (nothing, seconds) = (Counters::default(), (now - then).as_secs_f64());
        let objects = after.iter().map(|(object, counters)| {
            let earlier = before.get(object).unwrap_or(&nothing);
            Rates::between(object.clone(), earlier, counters, seconds)
        });
        let sample = Sample::new(source.read()?, objects.collect());
        let is_open = match args.output.format {
            Format::Json => stream_json(&sample)?,
            Format::Text if is_terminal && count > 1 => {
                stream_raw(CLEAR)? && stream(&sample.text(args.rows))?
            }
            Format::Text if index > 0 => stream(&format!("\n{}", sample.text(args.rows)))?,
            Format::Text => stream(&sample.text(args.rows))?,
        };
        if !is_open {
            break;
        }
        (then, before) = (now, after);
    }
    Ok(ExitCode::SUCCESS)
}

impl Sample {
    fn new(Reading { tables, mut tunnel }: Reading, mut objects: Vec<Rates>) -> Self {
        let packets = |it: &Rates| it.packets_in + it.packets_out + it.all_dropped();
        objects.sort_by(|a, b| {
            packets(b)
                .total_cmp(&packets(a))
                .then((b.bits_in + b.bits_out).total_cmp(&(a.bits_in + a.bits_out)))
                .then(b.flows_active.cmp(&a.flows_active))
        });
        tunnel
            .sessions
            .sort_by_key(|it| std::cmp::Reverse(it.streams));
        Self {
            time: format!("{:.0}", Timestamp::now()),
            tables,
            objects,
            sessions: tunnel.sessions,
            connector: tunnel.connector,
        }
    }

    fn text(&self, most: usize) -> String {
        let shown = &self.sessions[..most.min(self.sessions.len())];
        let mut sessions = match shown.is_empty() && !self.sessions.is_empty() {
            true => String::new(),
            false => sessions::table(shown, self.connector.as_ref()),
        };
        if let more @ 1.. = self.sessions.len() - shown.len() {
            sessions += &format!("and {}; see --rows\n", counted(more, "quieter session"));
        }
        match sessions.is_empty() {
            true => self.objects_text(most),
            false => format!("{}\n{sessions}", self.objects_text(most)),
        }
    }

    fn objects_text(&self, most: usize) -> String {
        let tables =
            (self.tables.iter()).map(|it| format!("{} {} of {}", it.family, it.flows, it.capacity));
        let shown = &self.objects[..most.min(self.objects.len())];
        let header = [
            [
                "", "PKT/S", "PKT/S", "BIT/S", "BIT/S", "FLOWS", "FLOWS", "DROPS",
            ],
            ["OBJECT", "IN", "OUT", "IN", "OUT", "OPEN", "NEW/S", "/S"],
        ];
        let header = header.into_iter().map(|row| row.map(String::from));
        let rows: Vec<_> = header.chain(shown.iter().map(Rates::row)).collect();
        let mut text = match self.connector {
            None => format!(
                "{}  flows: {}\n\n{}",
                self.time,
                Vec::from_iter(tables).join(", "),
                columns(&rows, 1)
            ),
            // A connector sees streams, and no packets.
            Some(_) => {
                let rows = rows
                    .into_iter()
                    .map(|[name, _, _, a, b, c, d, e]| [name, a, b, c, d, e]);
                format!(
                    "{}  connector\n\n{}",
                    self.time,
                    columns(&Vec::from_iter(rows), 1)
                )
            }
        };
        if let more @ 1.. = self.objects.len() - shown.len() {
            text += &format!("and {}; see --rows\n", counted(more, "quieter object"));
        }
        let dropping = shown.iter().filter(|it| !it.dropped.is_empty()).map(|it| {
            let reasons = it
                .dropped
                .iter()
                .map(|(why, rate)| format!("{}/s {why}", show(*rate)));
            [
                it.name(),
                format!("drops {}", reasons.collect::<Vec<_>>().join(", ")),
            ]
        });
        match notes(dropping) {
            drops if drops.is_empty() => text,
            drops => format!("{text}\n{drops}\n"),
        }
    }
}

impl Rates {
    fn between(object: String, before: &Counters, after: &Counters, seconds: f64) -> Self {
        let rate = |before: u64, after: u64| {
            (after.saturating_sub(before) as f64 / seconds * 1000.0).round() / 1000.0
        };
        let dropped = (after.dropped.iter()).map(|(why, &count)| {
            (
                why.clone(),
                rate(before.dropped.get(why).copied().unwrap_or(0), count),
            )
        });
        Self {
            object,
            packets_in: rate(before.packets_in, after.packets_in),
            packets_out: rate(before.packets_out, after.packets_out),
            bits_in: 8.0 * rate(before.bytes_in, after.bytes_in),
            bits_out: 8.0 * rate(before.bytes_out, after.bytes_out),
            flows_active: after.flows_active,
            flows_opened: rate(before.flows_total, after.flows_total),
            dropped: dropped.filter(|(_, rate)| *rate > 0.0).collect(),
        }
    }

    fn all_dropped(&self) -> f64 {
        self.dropped.values().sum()
    }

    /// A long name is cut at the front, because names differ most at the end.
    fn name(&self) -> String {
        let name: Vec<_> = brief(&self.object).chars().collect();
        match name.len().checked_sub(NAME_WIDTH + 1) {
            Some(excess) => format!("..{}", String::from_iter(&name[excess + 3..])),
            None => String::from_iter(name),
        }
    }

    fn row(&self) -> [String; 8] {
        [
            self.name(),
            show(self.packets_in),
            show(self.packets_out),
            show(self.bits_in),
            show(self.bits_out),
            abbreviate(self.flows_active),
            show(self.flows_opened),
            show(self.all_dropped()),
        ]
    }
}

/// A rate that is above zero never shows as 0.
fn show(rate: f64) -> String {
    match rate.round() as u64 {
        0 if rate > 0.0 => "<1".to_owned(),
        whole => abbreviate(whole),
    }
}
