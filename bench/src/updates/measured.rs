//! What one smartnat binary achieves in an `update` case.

use crate::report::Spread;
use crate::rounds::{Sample, Series};

pub struct Measured {
    /// Writes to an EndpointSlice.
    pub slices: Series,
    /// Writes to a Mapping.
    pub edits: Series,
    /// The agent's resident memory in MiB, at the end and at its peak. By then it has also been asked
    /// for its status, and scraped.
    pub memory: [u64; 2],
}

impl Measured {
    /// Makes the median of each turn one round, and takes the median memory. There must be a turn.
    pub fn of_turns(turns: &[Self]) -> Self {
        let medians = |series: fn(&Self) -> &Series| Series {
            name: series(&turns[0]).name,
            samples: (turns.iter())
                .map(|turn| Sample::of(Spread::of(series(turn)).median))
                .collect(),
            discarded: turns.iter().map(|turn| series(turn).discarded).sum(),
        };
        let memory = |index: usize| {
            let mut all: Vec<_> = turns.iter().map(|turn| turn.memory[index]).collect();
            all.sort_unstable();
            all[all.len() / 2]
        };
        Self {
            slices: medians(|turn| &turn.slices),
            edits: medians(|turn| &turn.edits),
            memory: [memory(0), memory(1)],
        }
    }

    /// The figures that have no column in the table.
    pub fn notes(&self, objects: u32, prefix: &str) -> [String; 2] {
        let ([memory, peak], took) = (self.memory, Spread::of(&self.edits));
        [
            format!(
                "{prefix}resident memory with {objects} Mappings: {memory} MiB, and {peak} at its peak"
            ),
            format!("{prefix}a write to one of {objects} Mappings: {took} ms"),
        ]
    }
}
