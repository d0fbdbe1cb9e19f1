//! The state of one packet's walk through the maps. The other files add its steps.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::flow::{Tuple, flag};
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Host;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::{Maps, Names};

use super::reader::Reader;
use super::report::{Explanation, Step};
use crate::failover::View;

/// The first packet of a flow, or the next one of a flow that is open.
#[derive(Clone, Copy)]
pub struct Packet {
    pub protocol: Protocol,
    pub source: IpAddr,
    pub source_port: Option<u16>,
    pub destination: SocketAddr,
}

pub struct Walk<'a, A> {
    pub maps: &'a Maps,
    pub reader: &'a Reader<'a>,
    pub host: &'a Host,
    /// `None` while no agent answers.
    pub view: Option<&'a View>,
    pub names: Names,
    pub now: Now,
    pub packet: Packet,
    /// The packet as the programs see it. A source port that was not given is zero.
    pub tuple: Tuple<A>,
    pub tcp: u32,
    /// The live flows from the packet's source address to its destination.
    pub flows: Vec<Flow>,
    /// The packet's pod is refused, for how the node is set up.
    pub is_refused: bool,
    pub out: Explanation,
}

/// The translation that a packet would get.
pub struct Target {
    pub destination: SocketAddr,
    pub source: IpAddr,
    /// The interface that the maps name for it.
    pub ifindex: u32,
    /// It needs a free port from `--snat-ports`.
    pub allocates_port: bool,
    pub is_new: bool,
}

/// A step's result, or why the packet is dropped there.
pub type Outcome<T> = Result<Result<T, Reason>>;

impl<'a, A: Address> Walk<'a, A> {
    pub fn new(
        maps: &'a Maps,
        reader: &'a Reader<'a>,
        host: &'a Host,
        view: Option<&'a View>,
        packet: Packet,
    ) -> Result<Self> {
        let now = Now::read()?;
        let ends = (packet.protocol, packet.source, packet.destination);
        let is_alike = |flow: &Flow| (flow.key.protocol, flow.key.src.ip(), flow.key.dst) == ends;
        let (mut flows, _) = maps.flows(is_alike, usize::MAX)?;
        flows.retain(|flow| !flow.has_expired(now.tick()));
        let source = SocketAddr::new(packet.source, packet.source_port.unwrap_or(0));
        Ok(Self {
            maps,
            reader,
            host,
            view,
            names: maps.names()?,
            now,
            packet,
            tuple: tuple(source, packet.destination),
            tcp: match packet.protocol {
                Protocol::Tcp => flag::TCP.into(),
                Protocol::Udp => 0,
            },
            flows,
            is_refused: false,
            out: Explanation::default(),
        })
    }

    /// The interface that has this address, if it is local.
    pub fn local_ifindex(&self, address: &A) -> Option<u32> {
        self.reader.local_ifindex(&address.widen())
    }

    pub fn say(&mut self, step: &'static str, text: impl Into<String>) {
        let text = text.into();
        self.out.steps.push(Step { step, text });
    }

    pub fn say_address(&mut self, ifindex: u32) {
        let (address, name) = (self.packet.destination.ip(), self.host.name_of(ifindex));
        let entry = self.reader.served(&address.into());
        let text = match (entry.map(|it| it.is_announced()), ifindex) {
            (Some(true), _) => format!("{address} floats, and this node announces it on {name}"),
            (Some(false), _) => format!(
                "{address} floats, and this node does not announce it. It still handles what \
                 arrives on {name}"
            ),
            (None, 0) => format!("{address} is one of --snat-addresses"),
            (None, _) => format!("{address} is on {name}"),
        };
        self.say("Address", text);
        self.say_owner(address);
    }
}

pub fn tuple<A: Address>(source: SocketAddr, destination: SocketAddr) -> Tuple<A> {
    Tuple {
        src: A::narrow(&source.ip().into()),
        dst: A::narrow(&destination.ip().into()),
        src_port: source.port(),
        dst_port: destination.port(),
    }
}
