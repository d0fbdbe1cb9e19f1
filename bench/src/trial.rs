//! One contender on a rig of its own, measured round by round.

use std::panic::resume_unwind;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::gettid;

use crate::cases::{Entry, Load};
use crate::contender::{Contender, Running};
use crate::flows::Flows;
use crate::layout::{CLIENT_SIDE, POD_SIDE};
use crate::rig::Rig;
use crate::threads::{Receivers, take_turns};

/// Three NAPI polls, and less than a veth's ring of 256.
const BURST: u32 = 192;
/// Real packets do not come in the order in which their flows opened. This prime visits every
/// flow in another order.
const STRIDE: u64 = 618_031;
const STALL: Duration = Duration::from_secs(10);

pub struct Trial {
    entry: Entry,
    running: Running,
    rig: Rig,
    flows: Flows,
    node: Receivers,
    sink: Receivers,
    /// How many packets each side has sent in stride order.
    positions: [u64; 2],
    /// Sound frames that came out, and those of them that were right.
    arrived: u64,
    right: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub sent: u64,
    /// Delivered correctly or, under `Load::Denied`, dropped and counted.
    pub handled: u64,
    pub node: Duration,
    pub sink: Duration,
}

impl Trial {
    pub fn start(entry: Entry, object: &Path) -> Result<Self> {
        let rig = Rig::new(entry.site(), object)?;
        let mut trial = Self {
            entry,
            running: entry.contender.start(&rig, entry.site(), object)?,
            flows: Flows::new(
                entry.site(),
                entry.flows,
                entry.contender != Contender::Bare,
            ),
            node: Receivers::start(&rig.node, &rig.node_devices)?,
            sink: Receivers::start(&rig.wire, &rig.wire_devices)?,
            rig,
            positions: [0, u64::from(entry.flows / 2)],
            arrived: 0,
            right: 0,
        };
        if entry.load == Load::Steady {
            trial.establish()?;
        }
        Ok(trial)
    }

    /// Sends about `packets`, or one for each flow under `Load::Opening`.
    pub fn round(&mut self, packets: u32) -> Result<Round> {
        let denying = self.entry.load == Load::Denied;
        let denied_before = if denying { self.running.denied()? } else { 0 };
        let (node, sink) = (self.node.cpu_time()?, self.sink.cpu_time()?);
        (self.arrived, self.right) = (0, 0);

        let sent = self.on_rig_core(|trial| match trial.entry.load {
            Load::Steady => trial.stride(&[CLIENT_SIDE, POD_SIDE], packets),
            Load::Denied => trial.stride(&[CLIENT_SIDE], packets),
            Load::Opening => trial.sweep(&[CLIENT_SIDE]),
        })?;

        let (node, sink) = (self.node.cpu_time()? - node, self.sink.cpu_time()? - sink);
        let mut handled = self.right;
        if denying {
            let name = self.entry.contender.name();
            ensure!(
                self.arrived == 0,
                "{name} let {} denied packets through",
                self.arrived
            );
            handled = self.running.denied()? - denied_before;
        }
        Ok(Round {
            sent,
            handled,
            node,
            sink,
        })
    }

    /// A flow is confirmed once its client sends again after a reply.
    fn establish(&mut self) -> Result<()> {
        let sent = self.on_rig_core(|trial| trial.sweep(&[CLIENT_SIDE, POD_SIDE, CLIENT_SIDE]))?;
        ensure!(
            is_enough(self.right, sent),
            "{} did not open its flows: of {sent} packets, {} arrived and {} were right",
            self.entry.contender.name(),
            self.arrived,
            self.right,
        );
        Ok(())
    }

    /// Each side in turn sends once on every flow, in the flows' order.
    fn sweep(&mut self, sides: &[u8]) -> Result<u64> {
        let count = self.entry.flows;
        for first in (0..count).step_by(BURST as usize) {
            for &side in sides {
                self.burst(side, first..count.min(first + BURST))?;
            }
        }
        Ok(u64::from(count) * sides.len() as u64)
    }

    fn stride(&mut self, sides: &[u8], packets: u32) -> Result<u64> {
        let (count, bursts) = (u64::from(self.entry.flows), packets / BURST);
        for &side in sides.iter().cycle().take(bursts as usize) {
            let position = &mut self.positions[usize::from(side)];
            let steps = *position..*position + u64::from(BURST);
            *position = steps.end;
            self.burst(side, steps.map(|step| (step * STRIDE % count) as u32))?;
        }
        Ok(u64::from(bursts * BURST))
    }

    /// Returns when the node and the wire are done with it, so no ring overflows on a busy machine.
    fn burst(&mut self, side: u8, flows: impl Iterator<Item = u32>) -> Result<()> {
        for frame in flows.filter_map(|flow| self.flows.frame(side, flow)) {
            self.rig.send(side, &frame)?;
        }
        let start = Instant::now();
        // A sleep would bill its timer interrupt to the thread that is being measured.
        while !(self.node.are_idle()? && self.sink.are_idle()?) {
            ensure!(
                start.elapsed() < STALL,
                "the node has not finished a burst in {STALL:?}"
            );
            thread::yield_now();
        }
        while let Some((side, frame)) = self.rig.receive() {
            self.arrived += 1;
            self.right += u64::from(self.flows.accept(side, &frame));
        }
        Ok(())
    }

    /// Uses a thread of its own, since the agent would inherit this one's core and priority.
    fn on_rig_core(&mut self, send: impl FnOnce(&mut Self) -> Result<u64> + Send) -> Result<u64> {
        let sender = || take_turns(gettid()).and_then(|()| send(self));
        thread::scope(|scope| scope.spawn(sender).join())
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Round {
    pub fn counts(&self) -> bool {
        is_enough(self.handled, self.sent)
    }
}

/// More than were sent means duplicates, which would make each packet look cheaper.
fn is_enough(handled: u64, sent: u64) -> bool {
    handled <= sent && handled * 100 >= sent * 99
}
