//! What a failover interrupts, and what copying the flows costs.

mod gaps;
mod keepalived;
mod replication;
mod streams;

use std::path::Path;

use anyhow::Result;

use crate::rounds::progress;

pub const NAME: &str = "failover";

/// The parts of the case, each of which also runs alone.
pub const PARTS: [(&str, &str, Measure); 4] = [
    (
        "failover-gaps",
        "a death, a drain and a restart, against keepalived and conntrackd",
        |_, is_quick| gaps::measure(is_quick),
    ),
    (
        "failover-lag",
        "the lag of replication at 50,000 new flows a second",
        replication::lag,
    ),
    (
        "failover-copy",
        "a new standby copies a million flows",
        replication::copy,
    ),
    (
        "failover-new",
        "opening flows with replication, against smartnat without",
        replication::cost,
    ),
];

/// Takes the wire's object and whether to be quick, and returns the text to print.
type Measure = fn(&Path, bool) -> Result<String>;

/// Prints the parts that `is_chosen` picks, and returns those that failed.
pub fn run(
    wire: &Path,
    is_quick: bool,
    is_chosen: impl Fn(&str) -> bool,
) -> Vec<(&'static str, anyhow::Error)> {
    let mut failures = Vec::new();
    for (name, _, measure) in PARTS {
        if is_chosen(NAME) || is_chosen(name) {
            let outcome = measure(wire, is_quick);
            progress("");
            match outcome {
                Ok(text) => println!("\n{text}"),
                Err(error) => failures.push((name, error)),
            }
        }
    }
    failures
}
