//! Runs the `sn_tend` program over the flow tables.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use smartnat_common::node::Chore;
use tokio::time::Instant;

use super::object::{FLOWS, Programs, pinned, pinned_entries};
use super::pins::Pins;

const ETHERNET: usize = 14;
const FAMILIES: [u32; 2] = [4, 6];

/// Slots for one step, which takes about a millisecond.
const STEP: u32 = 64 * Chore::SLOTS;
/// The pause between passes keeps sweeping below 1% of a CPU.
const SLOTS_PER_SECOND: u32 = 500_000;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Removes expired and revoked flows that no packet comes for, a step at a time.
pub struct Sweeper {
    fill: Array<MapData, u32>,
    slots: [u32; 2],
    family: usize,
    next_slot: u32,
    /// Objects up to this epoch have had all their flows checked.
    audited: u32,
    /// What `audited` becomes if this pass misses nothing.
    auditing: u32,
    pub due: Instant,
}

impl Sweeper {
    pub fn new(pins: &Pins) -> Result<Self> {
        let slots =
            |name: &str| pinned_entries(&pins.map(name))?.context("a flow table is missing");
        Ok(Self {
            fill: pinned(&pins.map("sn_fill"))?,
            slots: [slots(FLOWS[0])?, slots(FLOWS[1])?],
            family: 0,
            next_slot: 0,
            audited: 0,
            auditing: 0,
            due: Instant::now(),
        })
    }

    /// `epoch` is the newest that any object has.
    pub fn step(&mut self, programs: &Programs, epoch: u32) -> Result<()> {
        // A step that fails is tried again, but not at once.
        self.due = Instant::now() + SHORTEST_PAUSE;
        if (self.family, self.next_slot) == (0, 0) {
            self.auditing = epoch;
        }
        let fill = [self.fill.get(&0, 0)?, self.fill.get(&1, 0)?];
        let used = [0, 1].map(|family| {
            if fill[family] == 0 {
                0
            } else {
                self.slots[family]
            }
        });
        let end = used[self.family].min(self.next_slot + STEP);
        let chore = Chore {
            task: Chore::SWEEP,
            family: FAMILIES[self.family],
            first: self.next_slot,
            audited: self.audited,
        };
        if run(programs, chore, end)? != 0 {
            self.auditing = self.audited;
        }

        self.due = Instant::now();
        self.next_slot = end;
        if end >= used[self.family] {
            self.next_slot = 0;
            self.family = (self.family + 1) % 2;
            if self.family == 0 {
                self.audited = self.auditing;
                let pause = Duration::from_secs(1) * (used[0] + used[1]) / SLOTS_PER_SECOND;
                self.due += pause.max(SHORTEST_PAUSE);
            }
        }
        Ok(())
    }
}

/// Moves a whole table's flows to the next table, and returns how many are left.
pub fn move_flows(programs: &Programs, family: usize, slots: u32) -> Result<u32> {
    let chore = Chore {
        task: Chore::MOVE,
        family: FAMILIES[family],
        ..Chore::default()
    };
    run(programs, chore, slots)
}

fn run(programs: &Programs, chore: Chore, end: u32) -> Result<u32> {
    let program = programs.tend()?;
    let mut total = 0;
    for first in (chore.first..end).step_by(Chore::SLOTS as usize) {
        let left = run_chore(program, Chore { first, ..chore }, &[])?;
        total += left;
    }
    Ok(total)
}

/// `argument` follows the chore in its frame.
pub fn run_chore(program: &SchedClassifier, chore: Chore, argument: &[u8]) -> Result<u32> {
    let frame = [&[0; ETHERNET], bytemuck::bytes_of(&chore), argument].concat();
    let options = TestRunOptions {
        data_in: Some(&frame),
        ..TestRunOptions::default()
    };
    let result = program.test_run(options)?.return_value;
    ensure!(result <= Chore::SLOTS, "sn_tend could not read its chore");
    Ok(result)
}
