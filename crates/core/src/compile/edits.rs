//! The edits of routes and Services since the last compilation, and whether they need a whole one.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::{Object, Spec};
use smartnat_api::service::Service;
use smartnat_api::status::Reason;

use super::cache::Cache;
use super::{Compiled, Snapshot};

#[derive(Debug, Default)]
pub struct Edits {
    objects: BTreeSet<Id>,
    services: HashSet<Key>,
    /// Those that a Service has gained or lost.
    cluster_ips: BTreeSet<IpAddr>,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.services.is_empty()
    }

    /// `versions` are the old and the new one. Returns false if the edit needs a whole compilation.
    pub fn note_object(&mut self, id: &Id, versions: [Option<&Object>; 2]) -> bool {
        let has_only_hosts = |it: &Object| {
            // A whole compilation warns of a key that has no effect.
            let has_key = matches!(&it.spec, Ok(Spec::Tunnel(it)) if it.api_key_secret().is_some());
            it.recorded.is_empty()
                && !has_key
                && it.spec.as_ref().is_ok_and(|it| it.routing().is_some())
        };
        let is_partial = versions.into_iter().flatten().all(has_only_hosts);
        self.objects.extend(is_partial.then(|| id.clone()));
        is_partial
    }

    /// The same for a Service. No outcome lists the ExternalName Services that it uses, so an edit of
    /// one needs a whole compilation.
    pub fn note_service(&mut self, key: &Key, versions: [Option<&Service>; 2]) -> bool {
        let [old, new] = versions
            .map(|it| BTreeSet::from_iter(it.into_iter().flat_map(|it| &it.cluster_ips).copied()));
        self.cluster_ips.extend(old.symmetric_difference(&new));
        self.services.insert(key.clone());
        (versions.into_iter().flatten()).all(|it| it.external_name.is_none())
    }

    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.services.iter()
    }
}

impl Compiled {
    /// With [`Self::update_endpoints`] for their Services, gives the result of a whole compilation
    /// after these `edits`. Returns the objects whose status may differ. Returns `None`, with nothing
    /// changed, if a whole compilation is needed.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        edits: &Edits,
        cache: &mut Cache,
    ) -> Option<Vec<Id>> {
        if edits.is_empty() {
            return Some(Vec::new());
        }
        // A reservation that is still to be written may be about one of the edited objects.
        let is_settled = self.changes.is_empty() && self.domain_changes.is_empty();
        if !is_settled || !snapshot.unreadable_kinds.is_empty() || snapshot.settings.is_connector {
            return None;
        }
        let mut edited = edits.objects.clone();
        if !edits.services.is_empty() {
            if self.may_affect_ports(snapshot, edits) {
                return None;
            }
            let users = self.outcomes.iter().filter(|(_, outcome)| {
                let mut used = outcome.hosting().into_iter().flat_map(|it| &it.services);
                used.any(|it| edits.services.contains(&it.service))
            });
            edited.extend(users.map(|(id, _)| id.clone()));
        }
        self.update_hosts(snapshot, &edited, cache)
    }

    /// Whether an object that has ports uses one of the Services, or may want one of the addresses.
    fn may_affect_ports(&self, snapshot: &Snapshot, edits: &Edits) -> bool {
        let is_used = snapshot.objects.iter().any(|(id, object)| {
            let publication = object.spec.as_ref().ok().and_then(Spec::publication);
            let named = publication.map(|it| id.key.sibling(it.service_name.clone()));
            named.is_some_and(|it| edits.services.contains(&it))
                || (id.kind == Kind::Service && edits.services.contains(&id.key))
        });
        // The refusal of an address outside the pools says whether it is a ClusterIP.
        let has_refusal = || {
            let mut outcomes = self.outcomes.values().filter(|it| it.hosting().is_none());
            outcomes.any(|it| (it.problem.iter()).any(|it| it.reason == Reason::AddressNotAllowed))
        };
        is_used
            || (edits.cluster_ips.iter()).any(|it| snapshot.may_grant(*it))
            || (!edits.cluster_ips.is_empty() && has_refusal())
    }
}

impl Snapshot {
    /// Without pools every address can be had, and an invalid pool may be meant to have any.
    fn may_grant(&self, address: IpAddr) -> bool {
        let mut pools = self.of_kind(Kind::AddressPool).peekable();
        pools.peek().is_none()
            || pools.any(|(_, pool)| match &pool.spec {
                Ok(Spec::AddressPool(spec)) => {
                    let mut sources = spec.announcement.source_addresses.iter();
                    spec.contains(address) || sources.any(|it| it.contains(address))
                }
                _ => true,
            })
    }
}
