//! `smartnat trace`.

mod pcap;
mod sink;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use smartnat_api::values;
use smartnat_common::counters::Reason;
use smartnat_common::trace::Event;
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::inspect::event::Decoder;
use smartnat_dataplane::inspect::trace::{TraceFilter, Tracer};

use self::sink::{Sink, is_stdout};
use super::filter::Filter;
use super::output::Output;
use super::{Global, block_on};
use crate::agent::stop_signal;
use crate::text::counted;

const POLL: Duration = Duration::from_millis(20);
const LOSS_REPORTS: Duration = Duration::from_secs(1);
const NEW: &str = "new";
const DROPS: &str = "drops";

#[derive(clap::Args)]
pub struct Args {
    /// Also write the packets to this pcapng file; - writes only that, to standard output
    #[arg(long, env = "SMARTNAT_TRACE_PCAP", value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Stop after so many events
    #[arg(long, env = "SMARTNAT_TRACE_COUNT", value_name = "N", value_parser = values::count)]
    count: Option<u32>,

    /// Stop after this time
    #[arg(long, env = "SMARTNAT_TRACE_DURATION", value_parser = values::duration)]
    duration: Option<Duration>,

    /// The most events a second from each CPU; the rest are counted as lost
    #[arg(long, env = "SMARTNAT_TRACE_RATE", value_name = "N")]
    #[arg(default_value = "1000", value_parser = values::count)]
    rate: u32,

    #[command(flatten)]
    output: Output,

    #[command(flatten, next_help_heading = "Filters")]
    filter: Filter,

    /// Only these
    #[arg(
        long,
        env = "SMARTNAT_TRACE_ONLY",
        value_name = "EVENT,...",
        value_delimiter = ','
    )]
    #[arg(ignore_case = true, value_parser = event_names())]
    only: Vec<String>,
}

pub fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    if args.pcap.as_deref().is_some_and(is_stdout) && io::stdout().is_terminal() {
        eprintln!("error: --pcap - would write packets to the terminal; pipe it to `tshark -r -`");
        return Ok(ExitCode::from(2));
    }
    let maps = Maps::open(&global.pin_dir)?;
    block_on(follow(args, &maps)).map(|()| ExitCode::SUCCESS)
}

async fn follow(args: &Args, maps: &Maps) -> Result<()> {
    let mut stop = stop_signal().context("cannot handle signals")?;
    let objects = args.filter.objects(&maps.names()?)?;
    let filter = TraceFilter {
        outcomes: outcomes(&args.only),
        objects: objects.as_deref(),
        from: args.filter.from,
        to: args.filter.to,
        port: args.filter.port,
        protocol: args.filter.protocol,
    };
    let mut tracer = Tracer::start(maps, &filter, args.rate)?;
    let mut sink = Sink::open(args.pcap.as_deref(), args.output.format)?;
    eprintln!("Tracing; times are UTC. Ctrl-C ends it.");

    let (started, most) = (Instant::now(), args.count.map_or(u64::MAX, u64::from));
    let (mut shown, mut lost, mut reported) = (0, 0, started);
    let mut is_last = false;
    while !is_last {
        is_last = tokio::time::timeout(POLL, &mut stop).await.is_ok()
            || args
                .duration
                .is_some_and(|limit| started.elapsed() >= limit);
        if is_last {
            tracer.stop()?
        } else {
            tracer.renew()?
        }
        let (events, mut decoder) = (tracer.read(), Decoder::new(maps)?);
        let is_wanted = |event: &&Event| {
            objects
                .as_ref()
                .is_none_or(|ids| ids.contains(&event.object))
        };
        for event in events.iter().filter(is_wanted) {
            shown += 1;
            if !sink.event(&decoder.decode(event)?)? || shown == most {
                is_last = true;
                break;
            }
        }
        if is_last || reported.elapsed() >= LOSS_REPORTS {
            let total = tracer.lost()?;
            is_last |= total > lost && !sink.loss(total - lost)?;
            (lost, reported) = (total, Instant::now());
        }
    }
    eprintln!("{}, {lost} lost.", counted(shown, "event"));
    Ok(())
}

fn event_names() -> PossibleValuesParser {
    let reasons = Reason::ALL.iter().map(|reason| reason.name());
    PossibleValuesParser::new([NEW, DROPS].into_iter().chain(reasons))
}

fn outcomes(only: &[String]) -> u32 {
    let wants = |name: &str| only.is_empty() || only.iter().any(|it| it.eq_ignore_ascii_case(name));
    let reasons = (Reason::ALL.iter()).filter(|reason| wants(DROPS) || wants(reason.name()));
    let bits = reasons
        .map(|&reason| reason as u32)
        .chain(wants(NEW).then_some(Event::OPENED));
    bits.map(|bit| 1 << bit).sum()
}
