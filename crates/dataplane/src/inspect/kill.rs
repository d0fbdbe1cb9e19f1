//! Ends flows, through the pinned `sn_tend` program: only programs may change the table.

use std::fs::File;

use anyhow::{Context, Result, bail};
use aya::programs::SchedClassifier;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::Tuple;
use smartnat_common::node::FlowOp;

use super::Maps;
use super::flows::Ends;
use crate::{PROGRAMS, TEND, run_flow_op};
use smartnat_core::plan::Protocol;

/// How often a kill may lose to a packet that changes the flow's state.
const ATTEMPTS: u32 = 100;

pub struct Killer {
    program: SchedClassifier,
    /// All kills on a CPU share their working memory, and one could interrupt another.
    _lock: File,
}

impl Killer {
    pub fn open(maps: &Maps) -> Result<Self> {
        let folder = maps.pins.folder(PROGRAMS);
        let lock = File::open(&folder)?;
        lock.lock()?;
        let program = SchedClassifier::from_pin(folder.join(TEND))
            .with_context(|| format!("cannot open {TEND} in {}", folder.display()))?;
        Ok(Self {
            program,
            _lock: lock,
        })
    }

    /// Returns false if the flow has ended already.
    pub fn kill(&self, key: &Ends) -> Result<bool> {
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

fn bytes<A: Address>(key: &Ends) -> Vec<u8> {
    let tuple = Tuple {
        src: A::narrow(&key.src.ip().into()),
        dst: A::narrow(&key.dst.ip().into()),
        src_port: key.src.port(),
        dst_port: key.dst.port(),
    };
    bytemuck::bytes_of(&tuple).to_vec()
}
