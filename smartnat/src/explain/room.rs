//! Whether one more flow fits: the object's limit, the table, and the source ports.

use std::collections::BTreeSet;

use anyhow::Result;
use smartnat_common::counters::{Reason, Usage};
use smartnat_common::flow::phase;
use smartnat_common::maps;
use smartnat_common::policy::Object;

use super::{Target, Walk};
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::snat_pool::SnatPool;

/// A flow whose requests have expired may live on by its replies. So many are checked for that.
const CANDIDATES: usize = 4096;

impl Walk<'_> {
    pub(super) fn lack_of_room(
        &mut self,
        id: u16,
        target: &Target,
        is_egress: bool,
    ) -> Result<Option<Reason>> {
        let object: Object = self.maps.element(maps::OBJECTS, id.into())?;
        let usage: Usage = self.maps.element(maps::USAGE, id.into())?;
        let active = usage.flows.saturating_sub(usage.closed);
        if object.max_flows != 0 {
            let text = format!(
                "{active} of limits.maxFlows ({}) are open",
                object.max_flows
            );
            self.say("Limit", text);
            if active >= object.max_flows {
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

        let family = usize::from(target.destination.is_ipv6());
        let (fill, most) = (self.maps.fill()?[family], self.settings.max_flows[family]);
        let is_greedy = |id: u16| {
            let usage = self.maps.element(maps::USAGE, id.into());
            usage.is_ok_and(|it| {
                u64::from(it.flows) * u64::from(self.settings.objects) >= most.into()
            })
        };
        let is_crowded = fill >= most || (fill >= most - most / 16 && is_greedy(id));
        let ids = self.names.iter().map(|(_, id)| id);
        let yielding: BTreeSet<_> = ids
            .filter(|&other| other == id || is_greedy(other))
            .collect();
        let now = self.now.tick();
        let gives_way = |flow: &Flow| match flow.state.phase {
            _ if flow.has_expired(now) => true,
            phase::CLOSED => true,
            phase::ESTABLISHED => false,
            _ => yielding.contains(&flow.object),
        };
        if is_crowded {
            let candidate =
                |flow: &Flow| flow.key.dst.is_ipv6() == (family == 1) && gives_way(flow);
            if !self
                .maps
                .flows(candidate, CANDIDATES)?
                .0
                .iter()
                .any(gives_way)
            {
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
        let size = pool.size(&self.settings);
        if target.draws_port && u64::from(fill) >= size {
            let flows = self
                .maps
                .flows(|flow| SnatPool::of(flow) == Some(pool), usize::MAX)?
                .0;
            if flows.iter().filter(|flow| !gives_way(flow)).count() as u64 >= size {
                let text = format!("all {size} are in use; add --snat-addresses or pods");
                self.say("Ports", text);
                return Ok(Some(Reason::SnatExhausted));
            }
        }
        Ok(None)
    }
}
