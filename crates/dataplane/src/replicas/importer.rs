//! Imports replicas through the pinned program, because only programs may change the table.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use smartnat_common::maps::program::IMPORT;
use smartnat_common::replica::{BATCH, Outcome, Replica};

use crate::pins::{PROGRAMS, Pins};

const ETHERNET: usize = 14;
const SIZE: usize = size_of::<Replica>();
/// A replica is retried when it loses the race with a packet or gc, which may have been preempted.
const ATTEMPTS: u32 = 16;
const PAUSE: Duration = Duration::from_micros(50);

/// An agent must have only one: all imports on a CPU share their scratch memory.
pub struct Importer(SchedClassifier);

impl Importer {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        let pin = Pins::existing(pin_dir)?.folder(PROGRAMS).join(IMPORT);
        let program = SchedClassifier::from_pin(&pin);
        (program.map(Self)).with_context(|| format!("cannot open {}", pin.display()))
    }

    /// Imports them in order, and returns the outcome of each.
    pub fn import(&mut self, replicas: &[Replica]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::with_capacity(replicas.len());
        let mut attempts = 0;
        while let rest @ [_, ..] = &replicas[outcomes.len()..] {
            let done = self.run_once(&rest[..rest.len().min(BATCH as usize)])?;
            attempts = if done.is_empty() { attempts + 1 } else { 0 };
            outcomes.extend(done);
            if attempts == ATTEMPTS {
                outcomes.push(Outcome::Busy);
                attempts = 0;
            } else if attempts != 0 {
                std::thread::sleep(PAUSE);
            }
        }
        Ok(outcomes)
    }

    /// Takes at most [`BATCH`] replicas, and returns the outcomes up to the first that loses a race.
    pub fn run_once(&self, batch: &[Replica]) -> Result<Vec<Outcome>> {
        let frame = [&[0; ETHERNET], bytemuck::cast_slice(batch)].concat();
        let mut after = vec![0; frame.len()];
        let options = TestRunOptions {
            data_in: Some(&frame),
            data_out: Some(&mut after),
            ..TestRunOptions::default()
        };
        let result = self.0.test_run(options);
        let done = (result.with_context(|| format!("cannot run {IMPORT}"))?).return_value as usize;
        ensure!(done <= batch.len(), "{IMPORT} could not read its argument");
        let answers = after[ETHERNET..].chunks(SIZE).take(done);
        let outcomes = answers.map(|replica| Outcome::ALL.get(usize::from(replica[0])).copied());
        (outcomes.collect::<Option<_>>()).with_context(|| format!("{IMPORT} gave no outcome"))
    }
}
