//! Whether one more flow fits: the object's limit, the table, and the source ports.

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::evict::{self, Candidate, Newcomer, Shortage, rank};
use smartnat_common::decision::{limits, ports};
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::snat_pool::SnatPool;

use super::walk::{Target, Walk};

/// The table's scan sees only a flow's original entry, which may look expired or idle while the
/// reply entry is in use. So many of the flows that look evictable are checked with both.
const CANDIDATES: usize = 4096;

impl<A: Address> Walk<'_, A> {
    /// Why a new flow of the object `id` would not fit, if it would not.
    pub(super) fn check_room(
        &mut self,
        id: u16,
        target: &Target,
        is_egress: bool,
    ) -> Result<Option<Reason>> {
        Ok(if !self.fits_limits(id)? {
            Some(Reason::FlowLimit)
        } else if !self.fits_table(id)? {
            Some(Reason::TableFull)
        } else if target.allocates_port && !self.fits_ports(id, target, is_egress)? {
            Some(Reason::SnatExhausted)
        } else {
            None
        })
    }

    fn fits_limits(&mut self, id: u16) -> Result<bool> {
        let (object, usage) = self.reader.object(id)?;
        if object.max_flows != 0 {
            let (active, most) = (usage.active(), object.max_flows);
            let text = format!("{active} of limits.maxFlows ({most}) are open");
            if !limits::is_at_max_flows(&object, || usage) {
                self.say("Limit", text);
            } else if self.finds_victim(id, Shortage::MAX_FLOWS)? {
                self.say("Limit", format!("{text}; it must evict one of them"));
            } else {
                self.say("Limit", text);
                return Ok(false);
            }
        }
        for (interval, whose) in [
            (object.flow_interval, ""),
            (object.source_interval, " from one source"),
        ] {
            if let Some(rate) = 1_000_000_000_u32.checked_div(interval) {
                let text = format!("over {rate} new flows a second{whose} are RateLimited");
                self.say("Limit", text);
            }
        }
        Ok(true)
    }

    fn fits_table(&mut self, id: u16) -> Result<bool> {
        let family = usize::from(A::V6);
        let fill = self.maps.fill()?[family];
        let most = self.reader.settings.max_flows[family];
        if evict::has_room::<A>(self.reader, fill, most, id) {
            return Ok(true);
        }
        let fits = self.finds_victim(id, Shortage::TABLE)?;
        let text = match fits {
            true => format!("{fill} of {most} flows; it must find one that gives way"),
            false => format!("{fill} of {most} flows, and none gives way; raise --max-flows"),
        };
        self.say("Table", text);
        Ok(fits)
    }

    fn fits_ports(&mut self, id: u16, target: &Target, is_egress: bool) -> Result<bool> {
        let sources = self.maps.floating_sources();
        let pool = SnatPool {
            protocol: self.packet.protocol,
            toward: target.destination,
            from: (is_egress || sources.contains(&target.source)).then_some(target.source),
        };
        let settings = &self.reader.settings;
        let usable = ports::usable(settings, self.reader.object(id)?.1.flows);
        let addresses = pool.size(settings) / u64::from(settings.snat_ports.max(1));
        let size = u64::from(usable) * addresses;
        if u64::from(self.maps.fill()?[usize::from(A::V6)]) < size {
            return Ok(true);
        }
        let is_reserved = |flow: &Flow| {
            let port = flow.to.src.port();
            (usable..settings.snat_ports).any(|index| settings.snat_port(index) == port)
        };
        let in_pool = |flow: &Flow| SnatPool::of(flow, &sources) == Some(pool);
        let (flows, _) = self.maps.flows(in_pool, usize::MAX)?;
        let held = flows
            .iter()
            .filter(|flow| !self.is_evictable(flow, id, Shortage::PORTS) && !is_reserved(flow));
        if (held.count() as u64) < size {
            return Ok(true);
        }
        let text = match sources.contains(&target.source) {
            true => format!("all {size} are in use; add pods or --snat-ports"),
            false => format!("all {size} are in use; add --snat-addresses or pods"),
        };
        self.say("Ports", text);
        Ok(false)
    }

    /// Each family has its own table, and `maxFlows` covers both.
    fn finds_victim(&self, id: u16, shortage: Shortage) -> Result<bool> {
        let is_evictable = |flow: &Flow| {
            (shortage == Shortage::MAX_FLOWS || flow.key.dst.is_ipv6() == A::V6)
                && self.is_evictable(flow, id, shortage)
        };
        let (candidates, _) = self.maps.flows(is_evictable, CANDIDATES)?;
        Ok(candidates.iter().any(is_evictable))
    }

    fn is_evictable(&self, flow: &Flow, object: u16, shortage: Shortage) -> bool {
        let candidate = Candidate {
            state: flow.state,
            object: flow.object,
            expires: flow.expires,
            first_deadline: flow.first_deadline,
        };
        let newcomer = Newcomer { object, shortage };
        evict::rank::<A>(self.reader, candidate, newcomer, self.now.tick()) != rank::PROTECTED
    }
}
