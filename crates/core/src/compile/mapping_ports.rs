//! The ports that a Mapping asks for on each of its addresses.

use std::net::IpAddr;

use smartnat_api::balancer::Family;
use smartnat_api::mapping::{self, Port};
use smartnat_api::reservation::Reservation;
use smartnat_api::status::{GrantedPort, Reason};

use super::backends::Target;
use super::intent::{Claim, Intent, PortRequest, check_pool_exists};
use super::reservation_index::ReservationIndex;
use super::{Facts, Problem, Snapshot};

/// An entry of `spec.ports`, with the number of its `servicePort`.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    spec: &'a Port,
    /// 0 while the Service has no port of that name.
    service_port: u16,
}

impl<'a> Intent<'a> {
    pub(super) fn ask_mapping(
        &mut self,
        spec: &'a mapping::Spec,
        snapshot: &Snapshot,
        reservations: &ReservationIndex<'a>,
    ) -> Result<(), Problem> {
        let count = spec.ports.len();
        if let Some(limit) = snapshot.settings.max_ports.filter(|limit| count > *limit) {
            let message = format!(
                "spec.ports: has {count} entries and the agent's --max-ports-per-mapping is \
                 {limit}; split the Mapping"
            );
            return Err(Problem::new(Reason::Invalid, message));
        }
        check_pool_exists(spec.pool.as_deref(), snapshot)?;
        self.pool_addresses = kept_addresses(self, spec, snapshot, reservations);

        let entries = self.entries(spec, snapshot);
        for &address in spec.addresses.iter().chain(&self.pool_addresses.clone()) {
            for entry in &entries {
                if let Some(port) = entry.fixed(address) {
                    self.claims.push(Claim::chosen(port));
                    continue;
                }
                let owned = reservations.owned_by(self.id);
                let owned = owned.filter(|it| it.address == address && entry.owns(it, &entries));
                self.claim_or_request(entry.request(address), owned, snapshot);
            }
        }
        // A name that leads nowhere keeps the port that it has, and is allocated none.
        self.port_requests.retain(|it| it.service_port != 0);
        // Fixed ports first: if one has the number of an earlier allocation, the fixed one wins.
        self.claims.sort_by_key(|claim| claim.port.allocated);
        Ok(())
    }

    /// Looks up the names among the `servicePort`s, and reports those that the Service lacks.
    pub(super) fn entries(
        &mut self,
        spec: &'a mapping::Spec,
        snapshot: &Snapshot,
    ) -> Vec<Entry<'a>> {
        let service = self.id.key.sibling(spec.publication.service_name.clone());
        let target = Target::find(snapshot, self.id.kind, service);
        let mut entries: Vec<Entry> = Vec::with_capacity(spec.ports.len());
        let mut numbers = Vec::with_capacity(spec.ports.len());
        for spec in &spec.ports {
            let number = target.port_number(&spec.service_port, spec.protocol);
            let number = number.map_err(|problem| self.outcome.report(problem));
            let service_port = number.unwrap_or(0);
            numbers.push(service_port);
            // A name and a number may mean the same port of the Service, which is allocated one.
            let is_same = |it: &Entry| {
                (it.spec.port, it.spec.protocol, it.service_port)
                    == (None, spec.protocol, service_port)
            };
            if spec.port.is_some() || service_port == 0 || !entries.iter().any(is_same) {
                entries.push(Entry { spec, service_port });
            }
        }
        if spec.ports.iter().any(|it| it.service_port.name().is_some()) {
            self.outcome.facts = Facts::ServicePorts(numbers);
        }
        entries
    }
}

impl<'a> Entry<'a> {
    /// `None` if its port is to be allocated.
    pub fn fixed(self, address: IpAddr) -> Option<GrantedPort> {
        Some(GrantedPort {
            end_port: self.spec.end_port,
            ..GrantedPort::new(
                address,
                self.spec.protocol,
                self.spec.port?,
                self.service_port,
            )
        })
    }

    /// Whether a port can be allocated for it now.
    pub fn is_allocatable(self) -> bool {
        self.spec.port.is_none() && self.service_port != 0
    }

    pub fn request(self, address: IpAddr) -> PortRequest<'a> {
        PortRequest {
            address: Some(address),
            service_port_name: self.spec.service_port.name(),
            ..PortRequest::any(self.spec.protocol, self.service_port)
        }
    }

    /// A reservation follows its name, so that the public port outlives a change of the Service. If
    /// no entry has that name it follows its number, so that an edit from one to the other keeps it.
    fn owns(self, reservation: &Reservation, all: &[Self]) -> bool {
        let has_number = reservation.service_port == Some(self.service_port);
        let Some(name) = reservation.service_port_name.as_deref() else {
            return has_number;
        };
        let has_name = |it: &Self| {
            (it.spec.port, it.spec.protocol) == (None, reservation.protocol)
                && it.spec.service_port.name() == Some(name)
        };
        has_name(&self) || (has_number && !all.iter().any(has_name))
    }
}

/// The addresses that a Mapping with a `pool` has on record and may keep. Only ClusterIPs say for certain that
/// a Service has given up a family, since endpoints come and go.
fn kept_addresses<'a>(
    intent: &Intent<'a>,
    spec: &mapping::Spec,
    snapshot: &Snapshot,
    reservations: &ReservationIndex<'a>,
) -> Vec<IpAddr> {
    let Some(pool) = spec.pool.as_deref() else {
        return Vec::new();
    };
    let service = intent.id.key.sibling(spec.publication.service_name.clone());
    let cluster_ips = snapshot.cluster_ips_of(&service);
    let families = [Family::V4, Family::V6].into_iter().filter(|family| {
        cluster_ips.is_empty() || cluster_ips.iter().any(|it| Family::of(*it) == *family)
    });
    let kept = families.filter_map(|family| {
        let recorded = intent.object.recorded.iter().map(|it| it.address);
        let mut all = recorded.chain(reservations.owned_by(intent.id).map(|it| it.address));
        all.find(|it| Family::of(*it) == family && !snapshot.pool_excludes(Some(pool), *it))
    });
    kept.collect()
}
