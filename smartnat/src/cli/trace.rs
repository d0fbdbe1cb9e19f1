//! `smartnat trace`.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use serde_json::json;
use smartnat_common::counters::Reason;
use smartnat_common::trace::Event;

use super::layout::WIDTH;
use super::output::{Format, Output, stream};
use super::{Global, block_on};
use crate::agent::stop_signal;
use smartnat_api::values;
use smartnat_dataplane::inspect::event::{Reader, Sighting};
use smartnat_dataplane::inspect::filter::Filter;
use smartnat_dataplane::inspect::pcap::Pcap;
use smartnat_dataplane::inspect::trace::Tracer;
use smartnat_dataplane::inspect::{Maps, counted};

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

/// Where events go.
struct Sink {
    /// `None` while standard output carries the packets.
    lines: Option<Format>,
    pcap: Option<Pcap<File>>,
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
    let mut tracer = Tracer::start(maps, &args.filter, outcomes(&args.only), args.rate)?;
    let mut sink = Sink::open(args)?;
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
        let (events, mut reader) = (tracer.read(), Reader::new(maps)?);
        let is_wanted = |event: &&Event| {
            objects
                .as_ref()
                .is_none_or(|ids| ids.contains(&event.object))
        };
        for event in events.iter().filter(is_wanted) {
            shown += 1;
            if !sink.event(&reader.read(event)?)? || shown == most {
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

impl Sink {
    fn open(args: &Args) -> Result<Self> {
        let create = |path: &Path| {
            let file = match is_stdout(path) {
                true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
                // It holds other people's traffic.
                false => (File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600))
                .open(path),
            };
            file.and_then(Pcap::new)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        let path = args.pcap.as_deref();
        Ok(Self {
            lines: (!path.is_some_and(is_stdout)).then_some(args.output.format),
            pcap: path.map(create).transpose()?,
        })
    }

    /// Returns whether anyone still reads.
    fn event(&mut self, sighting: &Sighting) -> Result<bool> {
        if let Some(pcap) = &mut self.pcap {
            match pcap.packet(
                sighting.time,
                sighting.packet,
                sighting.length,
                &sighting.comment(),
            ) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(false),
                result => result.context("cannot write the packets")?,
            }
        }
        match self.lines {
            Some(Format::Text) if io::stdout().is_terminal() => stream(&fold(&sighting.words())),
            Some(Format::Text) => stream(&(sighting.words().join(" ") + "\n")),
            Some(Format::Json) => stream(&(serde_json::to_string(sighting)? + "\n")),
            None => Ok(true),
        }
    }

    fn loss(&self, lost: u64) -> Result<bool> {
        let line = format!("({lost} lost; add a filter, or raise --rate)\n");
        match self.lines {
            Some(Format::Text) => stream(&line),
            Some(Format::Json) => stream(&format!("{}\n", json!({"event": "lost", "count": lost}))),
            None => Ok(io::stderr().write_all(line.as_bytes()).is_ok()),
        }
    }
}

/// Goes on under the second word where a line is full.
fn fold(words: &[String]) -> String {
    let indent = words.first().map_or(0, String::len);
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH.into() => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{:indent$} {word}", "")),
            None => lines.push(word.clone()),
        }
    }
    lines.join("\n") + "\n"
}

fn is_stdout(path: &Path) -> bool {
    path == "-"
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
