//! The CPU time that a packet costs: one contender on a rig of its own, round by round.

mod flows;
mod frame;
#[path = "../../ebpf/src/layout.rs"]
#[allow(dead_code, reason = "the wire's programs use the rest")]
mod layout;
mod rig;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;

use self::flows::Flows;
use self::layout::{CLIENT_SIDE, POD_SIDE};
use self::rig::Rig;
use crate::cases::{Entry, Load};
use crate::contender::{Contender, Running};
use crate::rounds::{Runner, Sample};
use crate::threads::{Receivers, on_rig_core};

/// Three NAPI polls, and less than a veth's ring of 256.
const BURST: u32 = 192;
/// Real packets do not come in the order in which their flows opened. This prime visits every
/// flow in another order.
const STRIDE: u64 = 618_031;
const STALL: Duration = Duration::from_secs(10);
/// A flow is confirmed once its client sends again after a reply.
const CONFIRMATION: [u8; 3] = [CLIENT_SIDE, POD_SIDE, CLIENT_SIDE];

pub struct Packets<'a> {
    entry: Entry,
    object: &'a Path,
    packets: u32,
    kept: Option<Trial>,
}

pub struct Trial {
    entry: Entry,
    pub running: Running,
    _redirect: Option<Ebpf>,
    rig: Rig,
    flows: Flows,
    node: Receivers,
    sink: Receivers,
    /// How many packets each side has sent in stride order.
    positions: [u64; 2],
    /// The well-formed frames that came out, and how many of them were translated correctly.
    arrived: u64,
    right: u64,
}

impl<'a> Packets<'a> {
    pub fn new(entry: Entry, object: &'a Path, is_quick: bool) -> Self {
        Self {
            entry,
            object,
            packets: if is_quick { 400_000 } else { 1_000_000 },
            kept: None,
        }
    }
}

impl Runner for Packets<'_> {
    fn name(&self) -> &'static str {
        self.entry.contender.name()
    }

    fn round(&mut self) -> Result<Sample> {
        let kept = self.kept.take();
        let mut trial = kept.map_or_else(|| Trial::start(self.entry, self.object), Ok)?;
        let sample = trial.round(self.packets).context(self.name())?;
        let fills_the_table = matches!(self.entry.load, Load::Opening | Load::Confirming);
        self.kept = Some(trial).filter(|_| !fills_the_table);
        Ok(sample)
    }
}

impl Trial {
    pub fn start(entry: Entry, object: &Path) -> Result<Self> {
        let rig = Rig::new(entry.site(), object)?;
        let [outside, inside] = &rig.node_devices;
        let hooks = [("to_pod", outside.as_str()), ("to_client", inside)];
        let redirect = || rig::attach(object, &rig.node, &rig.node_devices, &hooks);
        let site = entry.site();
        if !matches!(entry.contender, Contender::Replicated { .. }) {
            (rig.node).add_address(outside, site.public(), site.link_prefix_length());
        }
        let running = entry.contender.start(&rig.node, site, inside)?;
        let mut trial = Self {
            entry,
            _redirect: (entry.contender == Contender::Bare)
                .then(redirect)
                .transpose()?,
            flows: Flows::new(site, entry.flows, running.source(site)),
            running,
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

    /// Opens and confirms every flow, at most so many in a second. Calls `note` after each burst.
    pub fn confirm_at(&mut self, rate: u32, mut note: impl FnMut() + Send) -> Result<()> {
        let (count, start) = (self.entry.flows, Instant::now());
        on_rig_core(|| {
            for first in (0..count).step_by(BURST as usize) {
                let due = start + Duration::from_secs(first.into()) / rate;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                for side in CONFIRMATION {
                    self.burst(side, first..count.min(first + BURST))?;
                }
                note();
            }
            Ok(())
        })?;
        self.check_opened(u64::from(count) * CONFIRMATION.len() as u64)
    }

    /// Sends about `packets`, or opens each flow once.
    fn round(&mut self, packets: u32) -> Result<Sample> {
        let denying = self.entry.load == Load::Denied;
        let denied_before = if denying { self.running.denied()? } else { 0 };
        let (node, sink) = (self.node.cpu_time()?, self.sink.cpu_time()?);
        (self.arrived, self.right) = (0, 0);

        let sent = on_rig_core(|| match self.entry.load {
            Load::Steady => self.stride(&[CLIENT_SIDE, POD_SIDE], packets),
            Load::Denied => self.stride(&[CLIENT_SIDE], packets),
            Load::Opening => self.send_in_order(&[CLIENT_SIDE]),
            Load::Confirming => self.send_in_order(&CONFIRMATION),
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
        let each = |time: Duration| time.as_nanos() as f64 / handled as f64;
        Ok(Sample {
            cost: each(node),
            with_sink: Some(each(node + sink)),
            flaw: (!is_enough(handled, sent))
                .then(|| format!("got {handled} of {sent} packets right")),
        })
    }

    fn establish(&mut self) -> Result<()> {
        let sent = on_rig_core(|| self.send_in_order(&CONFIRMATION))?;
        self.check_opened(sent)
    }

    fn check_opened(&self, sent: u64) -> Result<()> {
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
    fn send_in_order(&mut self, sides: &[u8]) -> Result<u64> {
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
}

/// More than were sent means duplicates, which would make each packet look cheaper.
fn is_enough(handled: u64, sent: u64) -> bool {
    handled <= sent && handled * 100 >= sent * 99
}
