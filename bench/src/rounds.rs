//! Repeats a measurement.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

const MOST_DISCARDED: usize = 3;

/// A contender that is ready to be measured.
pub trait Runner {
    fn name(&self) -> &'static str;
    fn round(&mut self) -> Result<Sample>;
}

#[derive(Clone)]
pub struct Sample {
    pub cost: f64,
    pub with_sink: Option<f64>,
    /// Why the round does not count.
    pub flaw: Option<String>,
}

/// One contender's rounds.
#[derive(Clone)]
pub struct Series {
    pub name: &'static str,
    pub samples: Vec<Sample>,
    pub discarded: usize,
}

impl Sample {
    pub fn of(cost: f64) -> Self {
        Self {
            cost,
            with_sink: None,
            flaw: None,
        }
    }
}

/// They take turns, so that a change in the machine's load falls on all.
pub fn in_turn<const N: usize>(
    case: &str,
    rounds: usize,
    mut runners: [impl Runner; N],
) -> Result<[Series; N]> {
    let mut all = all_in_turn(case, rounds, &mut runners)?.into_iter();
    Ok(runners.map(|_| all.next().expect("each runner has a series")))
}

/// Like [`in_turn`], for any number of runners.
pub fn all_in_turn(case: &str, rounds: usize, runners: &mut [impl Runner]) -> Result<Vec<Series>> {
    let all = runners.iter().map(|runner| Series {
        name: runner.name(),
        samples: Vec::new(),
        discarded: 0,
    });
    let mut all: Vec<_> = all.collect();
    for number in 1..=rounds {
        for (runner, series) in runners.iter_mut().zip(&mut all) {
            let name = series.name;
            while series.samples.len() < number {
                progress(&format!("{case}: {name}, round {number} of {rounds}"));
                let sample = runner.round()?;
                let Some(flaw) = &sample.flaw else {
                    series.samples.push(sample);
                    continue;
                };
                series.discarded += 1;
                ensure!(
                    series.discarded <= MOST_DISCARDED,
                    "{} rounds did not count; in the last, {name} {flaw}",
                    series.discarded
                );
            }
        }
    }
    Ok(all)
}

/// Replaces the last such text, on a terminal.
pub fn progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
