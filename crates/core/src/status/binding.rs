//! What this node of a gateway says about a TunnelBinding.

use smartnat_api::kind::Id;
use smartnat_api::status::{NodeStatus, Reason};

use super::describe::OwnEntry;
use super::edge::NOT_RUNNING;
use crate::compile::object_ref;
use crate::edge::internal_key;
use crate::index::Index;
use crate::tunnel::Refusal;

impl Index {
    /// Whether this node serves it, or why it cannot. `None` while that is still open.
    pub(crate) fn binding_verdict(&self, id: &Id) -> Option<Result<bool, Refusal>> {
        let (object, outcome) = (self.snapshot.objects.get(id)?, self.outcomes().get(id)?);
        match self.own_entry(id, object, outcome, None) {
            OwnEntry::Pending => None,
            OwnEntry::NotServed => Some(Ok(false)),
            OwnEntry::Current(entry) => {
                let NodeStatus {
                    reason, message, ..
                } = *entry;
                Some((Reason::is_ready(&reason).then_some(true)).ok_or(Refusal { reason, message }))
            }
        }
    }

    /// Adds what only the edge and its sessions know to an entry that the kernel is content with.
    pub(super) fn complete_binding(&self, id: &Id, mut entry: Box<NodeStatus>) -> OwnEntry {
        let binding = self.snapshot.objects.get(id).and_then(|it| it.binding());
        let Some(binding) = binding.filter(|it| it.is_served() && Reason::is_ready(&entry.reason))
        else {
            return OwnEntry::Current(entry);
        };
        let mut fault = None;
        if binding.protocol.is_some() {
            let key = internal_key(binding.account.namespace(), &id.key.name);
            let wanted = &self.health.plan.edge;
            match &self.edge.state {
                None if self.edge.is_known => fault = Some((Reason::EdgeNotRunning, NOT_RUNNING)),
                Some(edge)
                    if edge.table.hosts.get(&*key) == wanted.hosts.get(&*key)
                        && edge.table.site == wanted.site => {}
                _ => return OwnEntry::Pending,
            }
            let counted = self.edge.counters.get(&object_ref(id));
            // The kernel keeps no flows for a port of the edge.
            entry.counters.flows_active = counted.map_or(0, |it| it.active);
            for (reason, count) in counted.into_iter().flat_map(|it| &it.refused) {
                let sum = entry.counters.dropped.entry(reason.clone()).or_default();
                *sum = (*sum).max(*count);
            }
        }
        if !self.snapshot.live_users.contains_key(id) {
            fault = fault.or(Some((
                Reason::NoConnector,
                "no connector that serves it is connected; start one, or see its log",
            )));
        }
        if let Some((reason, message)) = fault {
            (entry.reason, entry.message) = (reason.to_string(), message.into());
        }
        OwnEntry::Current(entry)
    }
}
