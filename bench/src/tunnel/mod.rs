//! The outbound tunnel beside `ssh -R`, rathole and the direct path.

mod gateway;
pub mod idle;
mod network;
mod peers;
mod rig;

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use self::network::ROUND_TRIP;
use self::rig::{Reading, Rig};
use crate::report::Spread;
use crate::rounds::{Runner, Series, all_in_turn, progress};
use crate::tunnel_load::Work;

/// The name that selects all of the tunnel's cases.
pub const NAME: &str = "tunnel";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    /// smartnat with the carrier tcp
    Tcp,
    /// smartnat with the carrier quic
    Quic,
    /// ssh -R
    Ssh,
    /// rathole with its Noise transport
    RatholeNoise,
    /// rathole with its TLS transport
    RatholeTls,
    /// No tunnel
    Direct,
}

/// The table's row, which is ours and the one to beat if both ran, and lines with every contender.
pub fn measure(
    case: &str,
    work: Work,
    baseline: Option<&Path>,
    only: &[Contender],
    is_quick: bool,
) -> Result<(Option<[Series; 2]>, Vec<String>)> {
    let mut rigs = Vec::new();
    for contender in Contender::among(only) {
        progress(&format!("{case}: starting {}", contender.name(false)));
        if baseline.is_none() {
            rigs.push(Rig::start(contender, None, work, is_quick)?);
        } else if contender.carrier().is_some() {
            for binary in [None, baseline] {
                rigs.push(Rig::start(contender, binary, work, is_quick)?);
            }
        }
    }
    let rounds = match (work, is_quick) {
        (Work::Far { .. }, true) => 1,
        (Work::Far { .. }, false) | (_, true) => 3,
        (_, false) => 7,
    };
    let series = all_in_turn(case, rounds, &mut rigs)?;
    let results = || rigs.iter().zip(&series);

    let median = |series: &Series| Spread::of(series).median;
    let is_far = matches!(work, Work::Far { .. });
    let to_beat = |ours: &Rig| {
        let rivals = results().filter(|(rig, _)| match rig.contender {
            _ if baseline.is_some() => rig.is_baseline && rig.contender == ours.contender,
            Contender::Tcp | Contender::Quic => false,
            Contender::Direct => is_far,
            _ => !is_far,
        });
        (rivals.map(|(_, series)| series)).min_by(|a, b| median(a).total_cmp(&median(b)))
    };
    let mut lines = vec![heading(case, work)?];
    for (rig, series) in results() {
        let mut line = format!("  {:<14} {}", rig.name(), rates(rig, work));
        let is_rated = !rig.is_baseline && rig.contender != Contender::Direct;
        if let Some(rival) = to_beat(rig).filter(|it| is_rated && it.name != series.name) {
            let ratio = median(rival) / median(series);
            line += &format!("; {ratio:.2} of {}", rival.name);
        }
        lines.push(line);
    }
    let ours = results().find(|(rig, _)| rig.contender.carrier().is_some());
    let row = ours.and_then(|(rig, ours)| Some([ours.clone(), to_beat(rig)?.clone()]));
    Ok((row, lines))
}

impl Contender {
    /// All of them, if `only` is empty.
    fn among(only: &[Self]) -> impl Iterator<Item = Self> {
        (Self::value_variants().iter().copied()).filter(|it| only.is_empty() || only.contains(it))
    }

    /// Only smartnat has one.
    fn carrier(self) -> Option<&'static str> {
        match self {
            Self::Tcp => Some("tcp"),
            Self::Quic => Some("quic"),
            _ => None,
        }
    }

    fn name(self, is_baseline: bool) -> &'static str {
        match self {
            Self::Tcp if is_baseline => "baseline tcp",
            Self::Quic if is_baseline => "baseline quic",
            Self::Tcp => "smartnat tcp",
            Self::Quic => "smartnat quic",
            Self::Ssh => "ssh -R",
            Self::RatholeNoise => "rathole Noise",
            Self::RatholeTls => "rathole TLS",
            Self::Direct => "direct",
        }
    }
}

fn heading(case: &str, work: Work) -> Result<String> {
    let Work::Far { loss } = work else {
        return Ok(format!("{case}:"));
    };
    // A new namespace takes both from the host, and they decide the direct rate.
    let read = |name| fs::read_to_string(format!("/proc/sys/net/ipv4/{name}"));
    let (congestion, buffers) = (read("tcp_congestion_control")?, read("tcp_wmem")?);
    Ok(format!(
        "{case}: {ROUND_TRIP:?} and {}% loss; TCP has {} and send buffers of up to {} bytes:",
        loss * 100.0,
        congestion.trim(),
        buffers.split_whitespace().last().unwrap_or_default()
    ))
}

fn rates(rig: &Rig, work: Work) -> String {
    let spread = |rate: fn(&Reading) -> f64| {
        Spread::over(rig.readings.iter().map(rate)).expect("a rig has run a round")
    };
    let unit = match work {
        Work::Connect => "connections",
        _ => "MB",
    };
    let plain = spread(|it| it.amount / it.elapsed.as_secs_f64());
    if matches!(work, Work::Far { .. }) || rig.contender == Contender::Direct {
        return format!("{plain} {unit} a second");
    }
    let by_cpu = spread(|it| it.amount / it.cpu.as_secs_f64());
    format!("{plain} {unit} a second, {by_cpu} for each CPU second")
}
