//! Lists the flows in the tables. A flow has two entries, original and reply, and is listed once.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::Result;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::clock;
use smartnat_common::flow::{self, State, Tuple, flag, phase};
use smartnat_common::maps::{FLOWS, NEXT_FLOWS};
use smartnat_core::plan::Protocol;

use super::maps::Maps;
use super::table::{self, Direction};

/// A flow in its original direction.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub object: u16,
    pub state: State,
    pub expires: u32,
    /// For UDP: the deadline that its first packet gave it.
    pub first_deadline: u32,
    /// This node forwards its packets. It is false for a copy of another node's flow, and may be for
    /// a flow without a route.
    pub is_carried: bool,
    /// The tuple before NAT.
    pub key: FiveTuple,
    /// The tuple after NAT.
    pub to: FiveTuple,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FiveTuple {
    pub protocol: Protocol,
    pub src: SocketAddr,
    pub dst: SocketAddr,
}

impl Maps {
    /// At most `limit` of the matching flows, and how many match in all. That includes expired flows
    /// which the gc has not removed yet.
    pub fn flows(
        &self,
        matches: impl Fn(&Flow) -> bool,
        limit: usize,
    ) -> Result<(Vec<Flow>, usize)> {
        let (mut flows, mut total) = (HashMap::new(), 0);
        self.each_flow(1.0, |flow| {
            if matches(&flow) {
                total += 1;
                if flows.len() < limit {
                    flows.insert(flow.key, flow);
                }
            }
        })?;
        if !flows.is_empty() {
            self.each_entry(1.0, Direction::Reply, |reply| {
                if let Some(flow) = flows.get_mut(&reply.key) {
                    flow.is_carried |= reply.is_carried;
                    if clock::remaining(reply.expires, flow.expires) > 0 {
                        flow.expires = reply.expires;
                    }
                }
            })?;
        }
        let mut flows: Vec<_> = flows.into_values().collect();
        flows.sort_unstable_by_key(|flow| flow.key);
        Ok((flows, total))
    }

    /// Visits the flows in the first `share` of each table. `expires` is that of the original entry,
    /// and the reply entry's may be later.
    pub fn each_flow(&self, share: f64, visit: impl FnMut(Flow)) -> Result<()> {
        self.each_entry(share, Direction::Original, visit)
    }

    fn each_entry(
        &self,
        share: f64,
        direction: Direction,
        mut visit: impl FnMut(Flow),
    ) -> Result<()> {
        let [v4, v6] = self.fill()?;
        if v4 != 0 {
            self.scan::<Ip4>(share, direction, &mut visit)?;
        }
        if v6 != 0 {
            self.scan::<Ip6>(share, direction, &mut visit)?;
        }
        Ok(())
    }

    fn scan<A: Address>(
        &self,
        share: f64,
        direction: Direction,
        visit: &mut impl FnMut(Flow),
    ) -> Result<()> {
        let family = usize::from(A::V6);
        let mut visit = |entry: &flow::Flow<A>| visit(Flow::of(entry));
        table::scan(
            &self.pins.map_path(FLOWS[family].name),
            share,
            direction,
            &mut visit,
        )?;
        // The next table exists only during a resize, which may end at any moment.
        let next = self.pins.map_path(NEXT_FLOWS[family].name);
        match table::scan(&next, share, direction, &mut visit) {
            Err(_) if !next.exists() => Ok(()),
            result => result,
        }
    }
}

impl Flow {
    fn of<A: Address>(entry: &flow::Flow<A>) -> Self {
        let protocol = match entry.state.has(flag::TCP) {
            true => Protocol::Tcp,
            false => Protocol::Udp,
        };
        let (key, to) = match entry.state.has(flag::REPLY) {
            true => (entry.to.reversed(), entry.key.reversed()),
            false => (entry.key, entry.to),
        };
        let five_tuple = |tuple: Tuple<A>| {
            let (src, dst) = sockets(&tuple.widen());
            FiveTuple { protocol, src, dst }
        };
        Self {
            object: entry.object,
            state: entry.state,
            expires: entry.expires,
            first_deadline: entry.ack,
            is_carried: entry.cookie != 0,
            key: five_tuple(key),
            to: five_tuple(to),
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
