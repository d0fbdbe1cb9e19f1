//! Turns rounds into figures.

use std::time::Duration;

use serde::Serialize;

use crate::cases::Case;
use crate::trial::Round;

pub struct Outcome {
    pub case: Case,
    pub ours: Vec<Round>,
    pub peer: Vec<Round>,
    /// Rounds that lost too many packets, and were repeated.
    pub discarded: usize,
}

#[derive(Serialize)]
pub struct Figures {
    case: &'static str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    ratio: f64,
}

/// Nanoseconds for each packet, over the rounds.
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

pub fn header() -> String {
    line([
        "case",
        "smartnat ns",
        "peer",
        "peer ns",
        "ratio",
        "target",
        "with sink",
        "discarded",
    ])
}

impl Outcome {
    pub fn figures(&self) -> Figures {
        let [ours, peer] = self.spreads(|round| round.node).map(|spread| spread.median);
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        Figures {
            case: self.case.name,
            unit: "ns/packet",
            ours: rounded(ours),
            peer: rounded(peer),
            ratio: rounded(peer / ours),
        }
    }

    pub fn row(&self) -> String {
        let show = |s: Spread| format!("{:.0} ({:.0}-{:.0})", s.median, s.least, s.most);
        let [ours, peer] = self.spreads(|round| round.node).map(show);
        let [ours_whole, peer_whole] = self.spreads(|round| round.node + round.sink);
        line([
            self.case.name,
            &ours,
            self.case.peer.contender.name(),
            &peer,
            &format!("{:.2}", self.figures().ratio),
            &self.case.target.to_string(),
            &format!("{:.2}", peer_whole.median / ours_whole.median),
            &self.discarded.to_string(),
        ])
    }

    fn spreads(&self, time: fn(&Round) -> Duration) -> [Spread; 2] {
        [&self.ours, &self.peer].map(|rounds| {
            let cost = |round| time(round).as_nanos() as f64 / round.handled as f64;
            let mut costs: Vec<_> = rounds.iter().map(cost).collect();
            costs.sort_by(f64::total_cmp);
            Spread {
                least: costs[0],
                median: costs[costs.len() / 2],
                most: costs[costs.len() - 1],
            }
        })
    }
}

fn line([case, ours, name, peer, ratio, target, whole, discarded]: [&str; 8]) -> String {
    format!(
        "{case:<11}  {ours:>16}  {name:<8}  {peer:>16}  {ratio:>6}  {target:>6}  {whole:>9}  {discarded:>9}"
    )
}
