//! The flows in the tables, each as one record.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::Result;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::clock;
use smartnat_common::flow::{self, State, Tuple, flag, phase};

use super::{Maps, table};
use crate::{FLOWS, NEXT_FLOWS};
use smartnat_core::plan::Protocol;

/// A flow, from the side that opened it.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub object: u16,
    pub state: State,
    pub expires: u32,
    /// As its packets arrive, and as they leave.
    pub key: Ends,
    pub to: Ends,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ends {
    pub protocol: Protocol,
    pub src: SocketAddr,
    pub dst: SocketAddr,
}

impl Maps {
    /// At most `limit` of the wanted flows, and how many there are. Expired flows that are still in
    /// the table are among them.
    pub fn flows(
        &self,
        wanted: impl Fn(&Flow) -> bool,
        limit: usize,
    ) -> Result<(Vec<Flow>, usize)> {
        let (mut flows, mut total) = (HashMap::new(), 0);
        self.each_flow(1.0, |flow| {
            if wanted(&flow) {
                total += 1;
                if flows.len() < limit {
                    flows.insert(flow.key, flow);
                }
            }
        })?;
        if !flows.is_empty() {
            self.each_half(1.0, true, |reply| {
                if let Some(flow) = flows.get_mut(&reply.key)
                    && clock::remaining(reply.expires, flow.expires) > 0
                {
                    flow.expires = reply.expires;
                }
            })?;
        }
        let mut flows: Vec<_> = flows.into_values().collect();
        flows.sort_unstable_by_key(|flow| flow.key);
        Ok((flows, total))
    }

    /// Shows the flows in this share of each table, with the deadline of their requests alone.
    pub fn each_flow(&self, share: f64, visit: impl FnMut(Flow)) -> Result<()> {
        self.each_half(share, false, visit)
    }

    fn each_half(&self, share: f64, replies: bool, mut visit: impl FnMut(Flow)) -> Result<()> {
        let [v4, v6] = self.fill()?;
        if v4 != 0 {
            self.scan::<Ip4>(share, replies, &mut visit)?;
        }
        if v6 != 0 {
            self.scan::<Ip6>(share, replies, &mut visit)?;
        }
        Ok(())
    }

    fn scan<A: Address>(
        &self,
        share: f64,
        replies: bool,
        visit: &mut impl FnMut(Flow),
    ) -> Result<()> {
        let family = usize::from(A::V6);
        let mut visit = |half: &flow::Flow<A>| visit(Flow::of(half));
        table::scan(&self.pins.map(FLOWS[family]), share, replies, &mut visit)?;
        // It is there only during a resize, which may end at any moment.
        let next = self.pins.map(NEXT_FLOWS[family]);
        match table::scan(&next, share, replies, &mut visit) {
            Err(_) if !next.exists() => Ok(()),
            result => result,
        }
    }
}

impl Flow {
    fn of<A: Address>(half: &flow::Flow<A>) -> Self {
        let protocol = match half.state.has(flag::TCP) {
            true => Protocol::Tcp,
            false => Protocol::Udp,
        };
        let (key, to) = match half.state.has(flag::REPLY) {
            true => (half.to.reversed(), half.key.reversed()),
            false => (half.key, half.to),
        };
        let ends = |tuple: Tuple<A>| {
            let (src, dst) = sockets(&tuple.widen());
            Ends { protocol, src, dst }
        };
        Self {
            object: half.object,
            state: half.state,
            expires: half.expires,
            key: ends(key),
            to: ends(to),
        }
    }

    pub fn is_egress(&self) -> bool {
        self.state.has(flag::EGRESS)
    }

    pub fn has_expired(&self, now: u32) -> bool {
        clock::remaining(self.expires, now) < 0
    }

    /// The end that is outside the cluster.
    pub fn client(&self) -> SocketAddr {
        if self.is_egress() {
            self.key.dst
        } else {
            self.key.src
        }
    }

    pub fn public(&self) -> SocketAddr {
        if self.is_egress() {
            self.to.src
        } else {
            self.key.dst
        }
    }

    pub fn pod(&self) -> SocketAddr {
        if self.is_egress() {
            self.key.src
        } else {
            self.to.dst
        }
    }

    /// `None` if the source is preserved.
    pub fn source_nat(&self) -> Option<SocketAddr> {
        (self.to.src != self.key.src).then_some(self.to.src)
    }

    pub fn phase(&self) -> &'static str {
        match self.state.phase {
            phase::OPENING => "opening",
            phase::ANSWERED => "answered",
            phase::ESTABLISHED => "open",
            _ => "closed",
        }
    }
}

pub fn sockets(tuple: &Tuple<Ip6>) -> (SocketAddr, SocketAddr) {
    (
        SocketAddr::new(tuple.src.into(), tuple.src_port),
        SocketAddr::new(tuple.dst.into(), tuple.dst_port),
    )
}
