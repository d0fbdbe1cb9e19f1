//! Whether one more flow fits: the object's limit, the table, and the source ports.

use anyhow::Result;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::evict::{self, Candidate, rank};
use smartnat_common::decision::limits;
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
        let (object, usage) = self.reader.object(id)?;
        let active = usage.active();
        if object.max_flows != 0 {
            let text = format!(
                "{active} of limits.maxFlows ({}) are open",
                object.max_flows
            );
            self.say("Limit", text);
            if limits::is_at_max_flows(&object, || usage) {
                return Ok(Some(Reason::FlowLimit));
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

        let (reader, now, family) = (self.reader, self.now.tick(), usize::from(A::V6));
        let (fill, most) = (self.maps.fill()?[family], reader.settings.max_flows[family]);
        let is_evictable = |flow: &Flow| {
            let candidate = Candidate {
                state: flow.state,
                object: flow.object,
                expires: flow.expires,
            };
            evict::rank::<A>(reader, candidate, id, now) != rank::PROTECTED
        };
        if !evict::has_room::<A>(reader, fill, most, id) {
            let looks_evictable =
                |flow: &Flow| flow.key.dst.is_ipv6() == A::V6 && is_evictable(flow);
            let (candidates, _) = self.maps.flows(looks_evictable, CANDIDATES)?;
            if !candidates.iter().any(is_evictable) {
                let text = format!("{fill} of {most} flows, and none gives way; raise --max-flows");
                self.say("Table", text);
                return Ok(Some(Reason::TableFull));
            }
            let text = format!("{fill} of {most} flows; it must find one that gives way");
            self.say("Table", text);
        }

        let pool = SnatPool {
            protocol: self.packet.protocol,
            toward: target.destination,
            from: is_egress.then_some(target.source),
        };
        let size = pool.size(&reader.settings);
        if target.allocates_port && u64::from(fill) >= size {
            let flows = self
                .maps
                .flows(|flow| SnatPool::of(flow) == Some(pool), usize::MAX)?
                .0;
            if flows.iter().filter(|flow| !is_evictable(flow)).count() as u64 >= size {
                let text = format!("all {size} are in use; add --snat-addresses or pods");
                self.say("Ports", text);
                return Ok(Some(Reason::SnatExhausted));
            }
        }
        Ok(None)
    }
}
