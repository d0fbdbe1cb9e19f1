//! Garbage collection of the flow tables. Only programs may change a table, so the agent runs the
//! gc program over it with `BPF_PROG_TEST_RUN`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use smartnat_common::maps::{self, FLOWS, program};
use smartnat_common::node::FlowOp;
use tokio::time::Instant;

use super::loader::Programs;
use super::pins::Pins;

const ETHERNET: usize = 14;
const FAMILIES: [u32; 2] = [4, 6];

/// Slots for one step, which takes about a millisecond.
const STEP: u32 = 64 * FlowOp::SLOTS;
/// The pause between passes keeps gc below 1% of a CPU.
const SLOTS_PER_SECOND: u32 = 500_000;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Removes idle flows that have expired or are no longer allowed, in small steps.
pub struct Gc {
    fill: maps::handle::FILL,
    slots: [u32; 2],
    family: usize,
    next_slot: u32,
    /// All flows of the objects whose epoch is at most this have been revalidated.
    revalidated: u32,
    /// The value of `revalidated` after this pass, unless the pass has to skip a flow.
    revalidating: u32,
    pub due: Instant,
}

impl Gc {
    pub fn new(pins: &Pins) -> Result<Self> {
        let slots = |table: maps::Info| {
            pins.max_entries(table.name)?
                .context("a flow table is missing")
        };
        Ok(Self {
            fill: pins.map(maps::FILL)?,
            slots: [slots(FLOWS[0])?, slots(FLOWS[1])?],
            family: 0,
            next_slot: 0,
            revalidated: 0,
            revalidating: 0,
            due: Instant::now(),
        })
    }

    /// `epoch` is the newest that any object has.
    pub fn step(&mut self, programs: &Programs, epoch: u32) -> Result<()> {
        // A step that fails is tried again, but not at once.
        self.due = Instant::now() + SHORTEST_PAUSE;
        if (self.family, self.next_slot) == (0, 0) {
            self.revalidating = epoch;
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
        let op = FlowOp {
            task: FlowOp::SWEEP,
            family: FAMILIES[self.family],
            first: self.next_slot,
            revalidated: self.revalidated,
        };
        if run(programs, op, end)? != 0 {
            self.revalidating = self.revalidated;
        }

        self.due = Instant::now();
        self.next_slot = end;
        if end >= used[self.family] {
            self.next_slot = 0;
            self.family = (self.family + 1) % 2;
            if self.family == 0 {
                self.revalidated = self.revalidating;
                let pause = Duration::from_secs(1) * (used[0] + used[1]) / SLOTS_PER_SECOND;
                self.due += pause.max(SHORTEST_PAUSE);
            }
        }
        Ok(())
    }
}

/// Moves a whole table's flows to the next table, and returns how many are left.
pub fn move_flows(programs: &Programs, family: usize, slots: u32) -> Result<u32> {
    let op = FlowOp {
        task: FlowOp::MOVE,
        family: FAMILIES[family],
        ..FlowOp::default()
    };
    run(programs, op, slots)
}

fn run(programs: &Programs, op: FlowOp, end: u32) -> Result<u32> {
    let program = programs.gc()?;
    let mut total = 0;
    for first in (op.first..end).step_by(FlowOp::SLOTS as usize) {
        let left = run_flow_op(program, FlowOp { first, ..op }, &[])?;
        total += left;
    }
    Ok(total)
}

/// Runs the gc program once, on a frame that holds `op` and then `argument`.
pub fn run_flow_op(program: &SchedClassifier, op: FlowOp, argument: &[u8]) -> Result<u32> {
    let frame = [&[0; ETHERNET], bytemuck::bytes_of(&op), argument].concat();
    let options = TestRunOptions {
        data_in: Some(&frame),
        ..TestRunOptions::default()
    };
    let result = program.test_run(options)?.return_value;
    ensure!(
        result <= FlowOp::SLOTS,
        "{} could not read its argument",
        program::GC
    );
    Ok(result)
}
