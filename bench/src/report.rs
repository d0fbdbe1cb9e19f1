//! Turns rounds into figures.

use std::fmt;

use serde::Serialize;

use crate::cases::Case;
use crate::rounds::Series;

pub struct Outcome {
    pub case: Case,
    pub ours: Series,
    pub peer: Series,
}

#[derive(Serialize)]
pub struct Figures {
    case: &'static str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    ratio: f64,
}

pub struct Spread {
    least: f64,
    pub median: f64,
    most: f64,
}

pub fn header() -> String {
    line(["case", "unit", "smartnat", "peer", "", "ratio", "goal"])
}

impl Outcome {
    pub fn figures(&self) -> Figures {
        let [ours, peer] = [&self.ours, &self.peer].map(|series| Spread::of(series).median);
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        Figures {
            case: self.case.name,
            unit: self.case.unit(),
            ours: rounded(ours),
            peer: rounded(peer),
            ratio: rounded(peer / ours),
        }
    }

    pub fn row(&self) -> String {
        let [ours, peer] = [&self.ours, &self.peer].map(|series| Spread::of(series).to_string());
        let figures = self.figures();
        let mut row = line([
            figures.case,
            figures.unit.split('/').next().unwrap_or_default(),
            &ours,
            &peer,
            self.peer.name,
            &format!("{:.2}", figures.ratio),
            &self.case.target.to_string(),
        ]);
        let with_sink = [&self.ours, &self.peer]
            .map(|series| Spread::over(series.samples.iter().filter_map(|it| it.with_sink)));
        if let [Some(ours), Some(peer)] = with_sink {
            row += &format!(
                "\n{:>70}  {:>5.2}",
                "with the sink",
                peer.median / ours.median
            );
        }
        match self.ours.discarded + self.peer.discarded {
            0 => row,
            count => format!("{row}\n{:>70}  {count:>5}", "rounds discarded"),
        }
    }
}

impl Spread {
    pub fn of(series: &Series) -> Self {
        Self::over(series.samples.iter().map(|it| it.cost)).expect("a series has a round")
    }

    pub fn over(costs: impl Iterator<Item = f64>) -> Option<Self> {
        let mut costs: Vec<_> = costs.collect();
        costs.sort_by(f64::total_cmp);
        Some(Self {
            least: *costs.first()?,
            median: costs[costs.len() / 2],
            most: costs[costs.len() - 1],
        })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            least,
            median,
            most,
        } = self;
        let digits = usize::from(*most < 100.0);
        write!(f, "{median:.digits$} ({least:.digits$}-{most:.digits$})")
    }
}

fn line([case, unit, ours, peer, name, ratio, target]: [&str; 7]) -> String {
    format!("{case:<14} {unit:<4}  {ours:>16}  {peer:>16} {name:<14}  {ratio:>5} {target:>4}")
}
