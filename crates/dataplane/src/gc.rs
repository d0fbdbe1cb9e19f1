//! Runs the `sn_tend` program over the flow tables.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use smartnat_common::node::FlowOp;
use tokio::time::Instant;

use super::object::{FLOWS, Programs, pinned, pinned_entries};
use super::pins::Pins;

const ETHERNET: usize = 14;
const FAMILIES: [u32; 2] = [4, 6];

/// Slots for one step, which takes about a millisecond.
const STEP: u32 = 64 * FlowOp::SLOTS;
/// The pause between passes keeps sweeping below 1% of a CPU.
const SLOTS_PER_SECOND: u32 = 500_000;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Removes expired and revoked flows that no packet comes for, a step at a time.
pub struct Gc {
    fill: Array<MapData, u32>,
    slots: [u32; 2],
    family: usize,
    next_slot: u32,
    /// Objects up to this epoch have had all their flows checked.
    revalidated: u32,
    /// What `revalidated` becomes if this pass misses nothing.
    revalidating: u32,
    pub due: Instant,
}

impl Gc {
    pub fn new(pins: &Pins) -> Result<Self> {
        let slots =
            |name: &str| pinned_entries(&pins.map(name))?.context("a flow table is missing");
        Ok(Self {
            fill: pinned(&pins.map("sn_fill"))?,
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
    let program = programs.tend()?;
    let mut total = 0;
    for first in (op.first..end).step_by(FlowOp::SLOTS as usize) {
        let left = run_flow_op(program, FlowOp { first, ..op }, &[])?;
        total += left;
    }
    Ok(total)
}

/// `argument` follows the op in its frame.
pub fn run_flow_op(program: &SchedClassifier, op: FlowOp, argument: &[u8]) -> Result<u32> {
    let frame = [&[0; ETHERNET], bytemuck::bytes_of(&op), argument].concat();
    let options = TestRunOptions {
        data_in: Some(&frame),
        ..TestRunOptions::default()
    };
    let result = program.test_run(options)?.return_value;
    ensure!(
        result <= FlowOp::SLOTS,
        "sn_tend could not read its argument"
    );
    Ok(result)
}
