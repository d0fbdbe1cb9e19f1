//! The pod that a packet goes to, and the source that it sees.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::phase;
use smartnat_common::maps;
use smartnat_common::policy::{Backend, BackendKey, ClientKey, Frontend, MemberKey};
use smartnat_common::{clock, hash};

use super::{Target, Walk, by_family};
use crate::text::{counted, show_ranges, show_some};

impl Walk<'_> {
    /// The flow that this very packet belongs to, if its pod may keep it.
    pub(super) fn open_flow(&mut self, frontend: &Frontend) -> Result<Option<Target>> {
        let Some(&flow) = self.flows.iter().find(|flow| {
            Some(flow.key.src.port()) == self.packet.source_port
                && flow.state.phase != phase::CLOSED
                && flow.object == frontend.object
        }) else {
            return Ok(None);
        };
        let (pod, offset) = (flow.to.dst, frontend.offset(flow.key.dst.port()));
        let Some(toward) =
            self.member(frontend, pod.ip().into(), pod.port().wrapping_sub(offset))?
        else {
            return Ok(None);
        };
        self.say(
            "Backend",
            format!("{pod}, which has this flow ({})", flow.phase()),
        );
        let source = flow.source_nat().map(|source| source.to_string());
        self.say("Source NAT", source.as_deref().unwrap_or("none"));
        Ok(Some(Target {
            destination: pod,
            source: flow.to.src.ip(),
            toward,
            draws_port: false,
            is_new: false,
        }))
    }

    pub(super) fn backend(&mut self, frontend: &Frontend) -> Result<Option<Backend>> {
        let (source, active) = (self.packet.source, frontend.active);
        let by_hash = |port| hash::scale(by_family!(source, |a| hash::client(&a, port)), active);
        let (index, how) = match self.packet.source_port {
            _ if active == 0 => {
                let why = self.why_no_backend(frontend)?;
                self.say("Backend", why);
                return Ok(None);
            }
            _ if active == 1 => (0, "the only one".to_owned()),
            _ if frontend.has(Frontend::AFFINITY) => (
                self.known_pod(frontend)?.unwrap_or_else(|| by_hash(0)),
                format!("one of {active}, by the client's affinity"),
            ),
            Some(port) => (
                by_hash(port),
                format!("one of {active}, by the source port"),
            ),
            None => (
                0,
                format!("for example. The source port picks one of {active}; give --from IP:PORT"),
            ),
        };
        let backend = self.backend_at(frontend, index)?;
        if let Some(backend) = &backend {
            self.say("Backend", format!("{}, {how}", self.pod(frontend, backend)));
        }
        Ok(backend)
    }

    fn why_no_backend(&self, frontend: &Frontend) -> Result<String> {
        let mut members = self.maps.entries(maps::MEMBERS)?;
        members.retain(|(key, _)| key.set == frontend.backends);
        members.sort_unstable();
        let unrouted = members.iter().filter(|(_, ifindex)| *ifindex == 0);
        let unrouted = show_some(unrouted.map(|(key, _)| IpAddr::from(key.address)));
        Ok(match (members.len(), unrouted.is_empty()) {
            (_, false) => format!("none: this node has no route to {unrouted}"),
            (0, _) => "none: the Service has no ready endpoint of this family".to_owned(),
            (pods, _) => format!(
                "none is ready; {} only keep flows",
                counted(pods, "endpoint")
            ),
        })
    }

    fn known_pod(&self, frontend: &Frontend) -> Result<Option<u32>> {
        let key = ClientKey {
            address: self.packet.source.into(),
            object: frontend.object.into(),
        };
        let known = self.maps.lookup(maps::AFFINITY, &key)?;
        let Some(known) = known.filter(|it| clock::remaining(it.expires, self.now.tick()) >= 0)
        else {
            return Ok(None);
        };
        for index in [known.index].into_iter().chain(0..frontend.active) {
            if (self.backend_at(frontend, index)?).is_some_and(|pod| pod.address == known.pod) {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub(super) fn source_nat(&mut self, of_route: IpAddr) -> Result<IpAddr> {
        let source = self.packet.source;
        let given = self.maps.snat_addresses(source.is_ipv6())?;
        let paired = hash::scale(
            by_family!(source, |a| hash::client(&a, 0)),
            given.len() as u32,
        );
        let address = given.get(paired as usize).copied().unwrap_or(of_route);
        let ports = show_ranges(&self.maps.snat_ports()?);
        self.say("Source NAT", format!("{address}, with a port from {ports}"));
        Ok(address)
    }

    pub(super) fn pod(&self, frontend: &Frontend, backend: &Backend) -> SocketAddr {
        let offset = frontend.offset(self.packet.destination.port());
        SocketAddr::new(backend.address.into(), backend.port.wrapping_add(offset))
    }

    pub(super) fn backend_at(&self, frontend: &Frontend, index: u32) -> Result<Option<Backend>> {
        let set = frontend.backends;
        self.maps.lookup(maps::BACKENDS, &BackendKey { set, index })
    }

    pub(super) fn member(
        &self,
        frontend: &Frontend,
        address: Ip6,
        port: u16,
    ) -> Result<Option<u32>> {
        let key = MemberKey {
            set: frontend.backends,
            address,
            port,
            reserved: 0,
        };
        self.maps.lookup(maps::MEMBERS, &key)
    }
}
