//! The pod that a packet goes to, and the source that it sees.

use std::borrow::Borrow;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::decision::backend::{self, AFFINITY_SEARCH};
use smartnat_common::decision::choice::{self, SetSlots};
use smartnat_common::flow::phase;
use smartnat_common::policy::{Backend, ClientKey, Frontend};
use smartnat_common::slots::{MAX_PAGES, PageKey, SlotBitmap, SlotPage};
use smartnat_common::{clock, maps};
use smartnat_dataplane::Kind;

use super::walk::{Target, Walk, tuple};
use crate::text::{counted, show_ranges, show_some};

impl<A: Address> Walk<'_, A> {
    /// The flow that this very packet belongs to, if its pod may keep it.
    pub(super) fn open_flow(&mut self, frontend: &Frontend) -> Option<Target> {
        let &flow = self.flows.iter().find(|flow| {
            Some(flow.key.src.port()) == self.packet.source_port
                && flow.state.phase != phase::CLOSED
                && flow.object == frontend.object
        })?;
        let (pod, to) = (flow.to.dst, tuple(flow.to.src, flow.to.dst));
        let ifindex = backend::member_of_flow(self.reader, frontend, &self.tuple, &to)?;
        self.say(
            "Backend",
            format!("{pod}, which has this flow ({})", flow.phase()),
        );
        let source = flow.source_nat().map(|source| source.to_string());
        self.say("Source NAT", source.as_deref().unwrap_or("none"));
        Some(Target {
            destination: pod,
            source: flow.to.src.ip(),
            ifindex,
            allocates_port: false,
            is_new: false,
        })
    }

    pub(super) fn choose_backend(&mut self, frontend: &Frontend) -> Result<Option<Backend>> {
        let active = frontend.active;
        let slots = self.slots(frontend.backends)?;
        let pick = || choice::pick(&slots, active, backend::client_hash(frontend, &self.tuple));
        let (index, how) = match self.packet.source_port {
            _ if active == 0 => {
                let why = self.why_no_backend(frontend)?;
                self.say("Backend", why);
                return Ok(None);
            }
            _ if active == 1 => (0, "the only one".to_owned()),
            _ if frontend.has(Frontend::AFFINITY) => (
                self.affine_pod(frontend)?.unwrap_or_else(pick),
                format!("one of {active}, by the client's affinity"),
            ),
            Some(_) => (pick(), format!("one of {active}, by the source port")),
            None => (
                0,
                format!("for example. The source port picks one of {active}; give --from IP:PORT"),
            ),
        };
        let backend = backend::at(self.reader, frontend.backends, index);
        if let Some(backend) = &backend {
            self.say("Backend", format!("{}, {how}", self.pod(frontend, backend)));
        }
        Ok(backend)
    }

    fn slots(&self, set: u32) -> Result<Slots> {
        // The pins of an earlier release have no slots, and its programs pick as if a set had none.
        if (self.maps.pins.max_entries(maps::SLOT_PAGES.name())?).is_none() {
            return Ok(Slots::default());
        }
        let page = |page| self.maps.lookup(maps::SLOT_PAGES, &PageKey { set, page });
        Ok(Slots {
            pages: (0..MAX_PAGES).map(page).collect::<Result<_>>()?,
            bitmap: self.maps.lookup(maps::SLOT_BITMAPS, &set)?,
        })
    }

    fn why_no_backend(&self, frontend: &Frontend) -> Result<String> {
        let mut members = self.maps.entries(maps::MEMBERS)?;
        members.retain(|(key, _)| key.set == frontend.backends);
        members.sort_unstable();
        let unrouted = members.iter().filter(|(_, ifindex)| *ifindex == 0);
        for (key, _) in unrouted.clone() {
            let pod = SocketAddr::new(key.address.into(), key.port);
            if let Some(refusal) = self.refusal(frontend, pod, true)? {
                return Ok(format!("none: {refusal}"));
            }
        }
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

    fn affine_pod(&self, frontend: &Frontend) -> Result<Option<u32>> {
        let key = ClientKey {
            address: self.packet.source.into(),
            object: frontend.object.into(),
        };
        let last = self.maps.lookup(maps::AFFINITY, &key)?;
        let Some(last) = last.filter(|it| clock::remaining(it.expires, self.now.tick()) >= 0)
        else {
            return Ok(None);
        };
        let mut indexes = [last.index]
            .into_iter()
            .chain(0..frontend.active.min(AFFINITY_SEARCH));
        Ok(indexes.find(|&index| {
            backend::at(self.reader, frontend.backends, index)
                .is_some_and(|pod| pod.address == last.pod)
        }))
    }

    pub(super) fn source_nat(
        &mut self,
        pod: &Backend,
        ifindex: u32,
        may_float: bool,
    ) -> Result<IpAddr> {
        let given = self.maps.snat_addresses(A::V6)?;
        let paired = backend::by_address(&self.tuple.src, given.len() as u32);
        let is_on_host =
            (self.host.links.get(&ifindex)).is_some_and(|it| it.kind == Kind::Loopback);
        let entry = self.served(self.packet.destination.ip());
        let needs_own = (self.bypass(pod.address.into())?).is_some_and(|it| it.ifindex == 0);
        let floating = (entry.and_then(|it| it.source::<A>()))
            .filter(|_| may_float && !is_on_host && !needs_own);
        let address = (floating.map(|it| it.widen().into()))
            .or(given.get(paired as usize).copied())
            .unwrap_or(pod.source.into());
        let floats = floating.map_or("", |_| " (floating)");
        let ports = show_ranges(&self.maps.snat_ports()?);
        self.say(
            "Source NAT",
            format!("{address}{floats}, with a port from {ports}"),
        );
        Ok(address)
    }

    pub(super) fn pod(&self, frontend: &Frontend, backend: &Backend) -> SocketAddr {
        let port = frontend.translate_port(self.tuple.dst_port, backend.port);
        SocketAddr::new(backend.address.into(), port)
    }
}

/// What the maps hold of one set's slots.
#[derive(Default)]
struct Slots {
    pages: Vec<Option<SlotPage>>,
    bitmap: Option<SlotBitmap>,
}

impl SetSlots for Slots {
    fn page(&self, page: u32) -> Option<impl Borrow<SlotPage>> {
        self.pages.get(page as usize)?.as_ref()
    }

    fn bitmap(&self) -> Option<impl Borrow<SlotBitmap>> {
        self.bitmap.as_ref()
    }
}
