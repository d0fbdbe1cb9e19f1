//! Follows a packet through the maps as the programs would, and changes nothing.
//!
//! The order of the checks is that of `smartnat-ebpf/src/flows`.

mod backend;
mod evidence;
mod path;
mod policy;
mod room;

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;
use serde::Serialize;
use smartnat_common::counters::Reason;
use smartnat_common::node::Settings;
use smartnat_common::policy::{Frontend, FrontendKey};

pub use self::evidence::Seen;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::{Maps, Names};
use smartnat_dataplane::{Host, Neighbour};

/// Applies a function that is generic over the address family.
macro_rules! by_family {
    ($address:expr, |$narrow:ident| $body:expr) => {{
        let wide = Ip6::from($address);
        if $address.is_ipv4() {
            let $narrow = Ip4::narrow(&wide);
            $body
        } else {
            let $narrow = wide;
            $body
        }
    }};
}
use by_family;

/// The first packet of a flow, or the next one of a flow that is open.
#[derive(Clone, Copy)]
pub struct Packet {
    pub protocol: Protocol,
    pub source: IpAddr,
    pub source_port: Option<u16>,
    pub destination: SocketAddr,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub verdict: Verdict,
    pub reason: Option<&'static str>,
    pub object: Option<String>,
    pub source_rule: Option<Rule>,
    /// Where the packet goes. For egress, that is its own destination.
    pub backend: Option<SocketAddr>,
    /// `None` if the source is preserved.
    pub source_nat: Option<IpAddr>,
    pub route: Option<Route>,
    pub neighbour: Option<Neighbour>,
    pub steps: Vec<Step>,
    pub seen: Option<Seen>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Forward,
    Drop,
    /// It is not smartnat's, and goes on to the host.
    #[default]
    Pass,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rule {
    #[serde(serialize_with = "as_text")]
    pub cidr: IpNet,
    pub action: &'static str,
}

#[derive(Serialize)]
pub struct Route {
    pub interface: String,
    pub gateway: Option<IpAddr>,
}

#[derive(Serialize)]
pub struct Step {
    pub step: &'static str,
    pub text: String,
}

struct Walk<'a> {
    maps: &'a Maps,
    host: &'a Host,
    names: Names,
    settings: Settings,
    now: Now,
    packet: Packet,
    /// The live flows from the packet's source address to its destination.
    flows: Vec<Flow>,
    out: Explanation,
}

/// The translation that a packet would get.
struct Target {
    destination: SocketAddr,
    source: IpAddr,
    /// The interface that the maps name for it.
    toward: u32,
    draws_port: bool,
    is_new: bool,
}

/// A step's result, or why the packet ends there.
type Outcome<T> = Result<Result<T, Reason>>;

pub async fn explain(maps: &Maps, host: &Host, packet: Packet) -> Result<Explanation> {
    let now = Now::read()?;
    let ends = (packet.protocol, packet.source, packet.destination);
    let is_alike = |flow: &Flow| (flow.key.protocol, flow.key.src.ip(), flow.key.dst) == ends;
    let (mut flows, _) = maps.flows(is_alike, usize::MAX)?;
    flows.retain(|flow| !flow.has_expired(now.tick()));
    let mut walk = Walk {
        maps,
        host,
        names: maps.names()?,
        settings: maps.settings()?,
        now,
        packet,
        flows,
        out: Explanation::default(),
    };
    walk.run().await?;
    Ok(walk.out)
}

impl Walk<'_> {
    async fn run(&mut self) -> Result<()> {
        let destination = self.packet.destination;
        let holder = self.holder(destination.ip())?;
        let published = self.frontend(destination, 0)?.filter(|_| holder.is_some());
        let (frontend, is_egress) = match (published, self.egress_frontend()?) {
            (Some(frontend), _) => (frontend, false),
            (None, Some(frontend)) => (frontend, true),
            (None, None) => {
                self.pass(holder);
                return Ok(());
            }
        };
        self.out.object = Some(self.names.label(frontend.object));
        let target = match is_egress {
            true => self.leave(&frontend)?,
            false => self.enter(&frontend, holder.unwrap_or(0))?,
        };
        let outcome = match target {
            Ok(target) => self.send(&frontend, &target, is_egress).await?,
            Err(reason) => Err(reason),
        };
        match outcome {
            Ok(()) => {
                self.out.verdict = Verdict::Forward;
                self.say("Verdict", "FORWARD");
            }
            Err(reason) => {
                (self.out.verdict, self.out.reason) = (Verdict::Drop, Some(reason.name()));
                let answer = match (reason, self.packet.protocol) {
                    (Reason::NoBackend, Protocol::Tcp) => "a reset",
                    (Reason::NoBackend, Protocol::Udp) => "\"port unreachable\"",
                    _ => "no answer",
                };
                let text = format!("DROP as {}; the sender gets {answer}", reason.name());
                self.say("Verdict", text);
            }
        }
        self.out.seen = Some(self.evidence(frontend.object)?);
        Ok(())
    }

    async fn send(&mut self, frontend: &Frontend, target: &Target, is_egress: bool) -> Outcome<()> {
        self.out.backend = Some(target.destination);
        self.out.source_nat = Some(target.source).filter(|&source| source != self.packet.source);
        if target.is_new
            && let Some(reason) = self.lack_of_room(frontend.object, target, is_egress)?
        {
            return Ok(Err(reason));
        }
        let routed = self.route(target, is_egress).await?;
        if routed.is_ok() && !is_egress {
            self.way_back().await?;
        }
        Ok(routed)
    }

    fn pass(&mut self, holder: Option<u32>) {
        let Packet {
            protocol,
            destination,
            ..
        } = self.packet;
        let address = destination.ip();
        let verdict = match holder {
            Some(ifindex) => {
                self.say_address(ifindex);
                let port = destination.port();
                let text = format!(
                    "none has {protocol} port {port} of this address. If one should, \
                     `smartnat status` says why it does not"
                );
                self.say("Object", text);
                "PASS to the host's own firewall and sockets"
            }
            None => {
                self.say("Address", format!("{address} is not on this node"));
                "PASS to the host, which may route it"
            }
        };
        self.say("Verdict", verdict);
    }

    fn egress_frontend(&self) -> Result<Option<Frontend>> {
        if self.settings.features & Settings::EGRESS == 0 {
            return Ok(None);
        }
        let source = SocketAddr::new(self.packet.source, self.packet.source_port.unwrap_or(0));
        match self.frontend(source, FrontendKey::BY_SOURCE)? {
            Some(frontend) if self.may_leave(&frontend)? => Ok(Some(frontend)),
            _ => Ok(None),
        }
    }

    fn say_address(&mut self, ifindex: u32) {
        let (address, name) = (self.packet.destination.ip(), self.host.name_of(ifindex));
        let text = match ifindex {
            0 => format!("{address} is one of --snat-addresses"),
            _ => format!("{address} is on {name}"),
        };
        self.say("Address", text);
    }

    fn say(&mut self, step: &'static str, text: impl Into<String>) {
        let text = text.into();
        self.out.steps.push(Step { step, text });
    }
}

fn as_text<S: serde::Serializer>(net: &IpNet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(net)
}
