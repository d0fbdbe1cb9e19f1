//! Ends flows, through the pinned gc program, because only programs may change the table.

use std::fs::File;

use anyhow::{Context, Result, bail};
use aya::programs::SchedClassifier;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::Tuple;
use smartnat_common::maps::program::GC;
use smartnat_common::node::FlowOp;
use smartnat_core::plan::Protocol;

use super::flows::FiveTuple;
use super::maps::Maps;
use crate::gc::run_flow_op;
use crate::pins::PROGRAMS;

/// A kill is retried when it loses the race with a packet that changes the flow's state.
const ATTEMPTS: u32 = 100;

pub struct Killer {
    program: SchedClassifier,
    /// Keeps other processes from killing flows at the same time. All kills on a CPU share one
    /// scratch buffer, and one could preempt another.
    _lock: File,
}

impl Killer {
    pub fn open(maps: &Maps) -> Result<Self> {
        let folder = maps.pins.folder(PROGRAMS);
        let lock = File::open(&folder)?;
        lock.lock()?;
        let program = SchedClassifier::from_pin(folder.join(GC))
            .with_context(|| format!("cannot open {GC} in {}", folder.display()))?;
        Ok(Self {
            program,
            _lock: lock,
        })
    }

    /// Returns false if the flow has ended already.
    pub fn kill(&self, key: &FiveTuple) -> Result<bool> {
        let op = FlowOp {
            task: match key.protocol {
                Protocol::Tcp => FlowOp::KILL_TCP,
                Protocol::Udp => FlowOp::KILL_UDP,
            },
            family: if key.dst.is_ipv4() { 4 } else { 6 },
            ..FlowOp::default()
        };
        let bytes = match key.dst.is_ipv4() {
            true => bytes::<Ip4>(key),
            false => bytes::<Ip6>(key),
        };
        for _ in 0..ATTEMPTS {
            match run_flow_op(&self.program, op, &bytes)? {
                FlowOp::BUSY => std::thread::yield_now(),
                outcome => return Ok(outcome == FlowOp::KILLED),
            }
        }
        bail!("the flow from {} keeps changing; try again", key.src)
    }
}

fn bytes<A: Address>(key: &FiveTuple) -> Vec<u8> {
    let tuple = Tuple {
        src: A::narrow(&key.src.ip().into()),
        dst: A::narrow(&key.dst.ip().into()),
        src_port: key.src.port(),
        dst_port: key.dst.port(),
    };
    bytemuck::bytes_of(&tuple).to_vec()
}
