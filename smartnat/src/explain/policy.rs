//! The frontend that a packet meets, and its source rules.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use aya::maps::lpm_trie::Key;
use aya::maps::{LpmTrie, MapData};
use ipnet::IpNet;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::counters::Reason;
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_common::policy::{Frontend, FrontendKey, RangeKey, Source};
use smartnat_common::rule;

use super::{Outcome, Rule, Target, Walk, by_family};
use crate::text::{show_ranges, show_some};
use smartnat_dataplane::inspect::{found, protocol_number};

impl Walk<'_> {
    pub(super) fn holder(&self, address: IpAddr) -> Result<Option<u32>> {
        self.maps.lookup(maps::ADDRESSES, &Ip6::from(address))
    }

    pub(super) fn frontend(&self, socket: SocketAddr, side: u8) -> Result<Option<Frontend>> {
        let key = FrontendKey {
            address: socket.ip().into(),
            port: socket.port(),
            protocol: protocol_number(self.packet.protocol),
            family: side | if socket.is_ipv4() { 4 } else { 6 },
        };
        match self.maps.lookup(maps::FRONTENDS, &key)? {
            None if self.settings.features & Settings::RANGES != 0 => {
                let ranges: LpmTrie<MapData, RangeKey, Frontend> = self.maps.map(maps::RANGES)?;
                found(ranges.get(&Key::new(RangeKey::ALL_BITS, key.into()), 0))
            }
            frontend => Ok(frontend),
        }
    }

    /// A packet to a published port.
    pub(super) fn enter(&mut self, frontend: &Frontend, holder: u32) -> Outcome<Target> {
        self.say_address(holder);
        let name = self.names.label(frontend.object);
        if frontend.has(Frontend::UNMAPPED) {
            self.say(
                "Object",
                "none has this port, and the address's pool is dedicated",
            );
            return Ok(Err(Reason::UnmappedPort));
        }
        self.say("Object", name);
        let source = self.packet.source;
        if let Some(reason) = self.objection(frontend, source)? {
            return Ok(Err(reason));
        }
        if !by_family!(source, |address| address.is_unicast()) {
            self.say("Source", format!("no host can send from {source}"));
            return Ok(Err(Reason::Malformed));
        }
        if let Some(target) = self.open_flow(frontend)? {
            return Ok(Ok(target));
        }
        let Some(backend) = self.backend(frontend)? else {
            return Ok(Err(Reason::NoBackend));
        };
        let pod = self.pod(frontend, &backend);
        let preserved = frontend.has(Frontend::PRESERVE_CLIENT) && pod.ip() != source;
        let source = match preserved {
            true => {
                self.say(
                    "Source NAT",
                    "none; the pod's replies must route through this node",
                );
                source
            }
            false => self.source_nat(backend.source.into())?,
        };
        Ok(Ok(Target {
            destination: pod,
            source,
            toward: self
                .member(frontend, backend.address, backend.port)?
                .unwrap_or(0),
            draws_port: !preserved,
            is_new: true,
        }))
    }

    /// Whether `egress` takes a packet from this frontend's pod.
    pub(super) fn may_leave(&self, frontend: &Frontend) -> Result<bool> {
        let far = self.packet.destination.ip();
        let Some(public) = self.backend_at(frontend, 0)? else {
            return Ok(false);
        };
        Ok(!frontend.has(Frontend::WITHDRAWN)
            && by_family!(far, |far| far.is_unicast() && !far.is_link_local())
            && self.holder(far)?.is_none()
            && self.holder(public.address.into())?.is_some()
            && self.rule(frontend, far)?.is_none())
    }

    /// A pod's packet that `egress` takes.
    pub(super) fn leave(&mut self, frontend: &Frontend) -> Outcome<Target> {
        let name = self.names.label(frontend.object);
        self.say("Object", format!("{name}, whose pods have egress"));
        let Some(public) = self.backend_at(frontend, 0)? else {
            return Ok(Err(Reason::NoBackend));
        };
        let address = IpAddr::from(public.address);
        if public.port == 0 {
            let ports = show_ranges(&self.maps.snat_ports()?);
            self.say("Source NAT", format!("{address}, with a port from {ports}"));
        } else {
            let offset = frontend.offset(self.packet.source_port.unwrap_or(0));
            let mapped = SocketAddr::new(address, public.port.wrapping_add(offset));
            self.say("Source NAT", format!("{mapped}, which answers come in by"));
            let inward = self.frontend(mapped, 0)?;
            let Some(inward) = inward.filter(|inward| inward.object == frontend.object) else {
                return Ok(Err(Reason::Withdrawn));
            };
            if let Some(reason) = self.objection(&inward, self.packet.destination.ip())? {
                return Ok(Err(reason));
            }
        }
        let port = self.packet.source_port;
        Ok(Ok(Target {
            destination: self.packet.destination,
            source: address,
            toward: self.holder(address)?.unwrap_or(0),
            draws_port: public.port == 0,
            is_new: !(self.flows.iter()).any(|flow| Some(flow.key.src.port()) == port),
        }))
    }

    fn objection(&mut self, frontend: &Frontend, client: IpAddr) -> Result<Option<Reason>> {
        if frontend.has(Frontend::WITHDRAWN) {
            let text = "withdrawn: the object holds it, but is invalid or over capacity. \
                        `smartnat status` says which";
            self.say("Port", text);
            return Ok(Some(Reason::Withdrawn));
        }
        if frontend.has(Frontend::OPEN) {
            self.say("Source", "everyone is allowed");
            return Ok(None);
        }
        self.out.source_rule = self.rule(frontend, client)?;
        let (text, reason) = match self.out.source_rule {
            Some(Rule {
                cidr,
                action: "allow",
            }) => (format!("{client} is allowed by {cidr}"), None),
            Some(Rule { cidr, .. }) => (
                format!("{client} is denied by the rule for {cidr}"),
                Some(Reason::SourceDenied),
            ),
            None => {
                let rules = self.rules(frontend)?.into_iter();
                let allowed = rules.filter(|rule| rule.action == "allow");
                let text = match show_some(allowed.map(|rule| rule.cidr)).as_str() {
                    "" => "no prefix of its family is allowed".to_owned(),
                    list => format!("allowed are {list}"),
                };
                (
                    format!("{client} is not listed; {text}"),
                    Some(Reason::SourceDenied),
                )
            }
        };
        self.say("Source", text);
        Ok(reason)
    }

    /// The longest match. A lookup would give its action, and not its prefix.
    fn rule(&self, frontend: &Frontend, address: IpAddr) -> Result<Option<Rule>> {
        let rules = self.rules(frontend)?.into_iter();
        let holding = rules.filter(|rule| rule.cidr.contains(&address));
        Ok(holding.max_by_key(|rule| rule.cidr.prefix_len()))
    }

    /// A set is of its frontend's family.
    fn rules(&self, frontend: &Frontend) -> Result<Vec<Rule>> {
        let sources: LpmTrie<MapData, Source, rule::Rule> = self.maps.map(maps::SOURCES)?;
        let mut rules = Vec::new();
        for key in sources.keys() {
            let key = key?;
            if key.data().set != frontend.sources {
                continue;
            }
            let (wide, bits) = (key.data().address, key.prefix_len() - Source::SET_BITS);
            let cidr = match self.packet.source.is_ipv4() {
                true => IpNet::new(Ip4::narrow(&wide).into(), bits.saturating_sub(96) as u8),
                false => IpNet::new(wide.octets.into(), bits as u8),
            }?;
            if let Some(value) = found(sources.get(&key, 0))? {
                let action = if value.admits != 0 { "allow" } else { "deny" };
                rules.push(Rule { cidr, action });
            }
        }
        Ok(rules)
    }
}
