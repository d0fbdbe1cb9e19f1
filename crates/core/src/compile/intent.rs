//! The working record of one object during a compilation: the ports that it asks for, and the
//! outcome so far. Each pass reads and updates these.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use jiff::Timestamp;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::{Object, Spec};
use smartnat_api::reservation::{self, Reservation};
use smartnat_api::status::{GrantedPort, Reason};
use smartnat_api::{tcp_endpoint, tunnel};

use super::port_allocator::Claimant;
use super::reservation_index::ReservationIndex;
use super::{Outcome, Problem, Snapshot, balancer_ports};
use crate::plan::{Listener, Protocol};

pub struct Intent<'a> {
    pub id: &'a Id,
    pub object: &'a Object,
    /// `None` when the object is refused as a whole. It then keeps its ports, which drop traffic.
    pub spec: Option<&'a Spec>,
    pub claims: Vec<Claim<'a>>,
    pub port_requests: Vec<PortRequest<'a>>,
    /// For a Mapping with a `pool`: the addresses that it was given earlier and keeps.
    pub pool_addresses: Vec<IpAddr>,
    /// For the allocated ports among its claims whose `servicePort` is a name.
    pub service_port_names: HashMap<Listener, &'a str>,
    pub outcome: Outcome,
}

/// A port whose number is known.
pub struct Claim<'a> {
    pub port: GrantedPort,
    pub reservation: Option<&'a Reservation>,
    pub refusal: Option<Reason>,
}

/// A request to allocate and reserve a port. The allocator chooses each field that is `None`.
#[derive(Clone, Copy)]
pub struct PortRequest<'a> {
    pub address: Option<IpAddr>,
    pub pool: Option<&'a str>,
    pub port: Option<u16>,
    /// It is tried first, if the pool's range has it.
    pub former_port: Option<u16>,
    pub protocol: Protocol,
    pub service_port: u16,
    pub service_port_name: Option<&'a str>,
}

/// The owner of each TCPEndpoint alias, by namespace and alias.
type Aliases<'a> = HashMap<(&'a str, &'a str), &'a Id>;

/// The oldest first, then by name. Every pass uses this order, so the older object wins a conflict.
pub fn by_age<'a>(
    objects: impl Iterator<Item = (&'a Id, &'a Object)>,
) -> impl Iterator<Item = (&'a Id, &'a Object)> {
    let mut objects: Vec<_> = objects.collect();
    objects.sort_by_key(|(id, object)| {
        let created = object.created.unwrap_or(Timestamp::MAX);
        (created, &id.key.name, &id.key.namespace)
    });
    objects.into_iter()
}

impl<'a> Intent<'a> {
    /// It asks for no port yet.
    pub fn new(id: &'a Id, object: &'a Object) -> Self {
        Self {
            id,
            object,
            spec: object.spec.as_ref().ok(),
            claims: Vec::new(),
            port_requests: Vec::new(),
            pool_addresses: Vec::new(),
            service_port_names: HashMap::new(),
            outcome: Outcome::default(),
        }
    }

    /// One for each object, [`by_age`].
    pub fn all(snapshot: &'a Snapshot, reservations: &ReservationIndex<'a>) -> Vec<Self> {
        let mut aliases = Aliases::new();
        let intents = by_age(snapshot.objects.iter()).map(|(id, object)| {
            let mut intent = Self::new(id, object);
            if let Err(problem) = intent.ask(snapshot, reservations, &mut aliases) {
                intent.withdraw(problem, reservations);
            }
            intent
        });
        let mut intents: Vec<_> = intents.collect();

        // A retained reservation with no owner claims its own port, so that nobody else gets it.
        let claims = intents.iter().flat_map(|intent| &intent.claims);
        let used: HashSet<_> = (claims.filter_map(|it| Some(it.reservation?.listener()))).collect();
        for intent in &mut intents {
            if let Some(own) = intent.object.reservation()
                && own.is_kept()
                && !used.contains(&own.listener())
            {
                intent.claims.push(Claim::reserved(own, 0));
            }
        }
        intents
    }

    /// The namespace whose grants and quota apply.
    pub fn namespace(&self) -> &'a str {
        match &self.object.spec {
            Ok(Spec::PortReservation(it)) => &it.namespace,
            Ok(Spec::TunnelBinding(it)) => it.account.namespace(),
            _ => &self.id.key.namespace,
        }
    }

    /// Whether it has or may have ports in the kernel. Call it after the ports are granted.
    pub fn has_frontends(&self) -> bool {
        match self.id.kind {
            Kind::AddressPool | Kind::TunnelBinding => !self.outcome.grants.is_empty(),
            kind => {
                kind.forwards()
                    && self.object.spec.iter().all(|it| it.routing().is_none())
                    && kind != Kind::Ingress
            }
        }
    }

    /// This object as the claimant of the claim at `index`, or of a new port.
    pub fn claimant(&self, index: Option<usize>) -> Claimant<'a> {
        Claimant {
            id: self.id,
            namespace: self.namespace(),
            claim: index,
        }
    }

    fn ask(
        &mut self,
        snapshot: &'a Snapshot,
        reservations: &ReservationIndex<'a>,
        aliases: &mut Aliases<'a>,
    ) -> Result<(), Problem> {
        let invalid = |message: &String| Problem::new(Reason::Invalid, message.clone());
        let spec = self.object.spec.as_ref().map_err(invalid)?;
        if let Spec::Tunnel(tunnel) = spec {
            self.check_without_gateway(tunnel)?;
        }
        match spec {
            Spec::Mapping(spec) => self.ask_mapping(spec, snapshot, reservations)?,
            Spec::TcpEndpoint(spec) => self.ask_endpoint(spec, snapshot, reservations, aliases)?,
            Spec::Tunnel(tunnel::Spec::Port(spec)) if spec.endpoint.is_none() => {
                check_pool_exists(spec.pool.as_deref(), snapshot)?;
                let request = PortRequest {
                    pool: spec.pool.as_deref(),
                    ..PortRequest::any(spec.protocol, spec.service_port)
                };
                self.claim_or_request(request, reservations.owned_by(self.id), snapshot);
            }
            Spec::TunnelBinding(binding) => {
                snapshot.check_port(
                    (&binding.account, self.id),
                    binding.pool.as_deref(),
                    binding.port,
                )?;
                check_pool_exists(binding.pool.as_deref(), snapshot)?;
                if let Some(protocol) = binding.protocol {
                    let request = PortRequest {
                        pool: binding.pool.as_deref(),
                        port: binding.port,
                        former_port: binding.former_port,
                        ..PortRequest::any(protocol, 0)
                    };
                    self.claim_or_request(request, reservations.owned_by(self.id), snapshot);
                }
            }
            Spec::Service(spec) => {
                balancer_ports::check_restrictions(spec, snapshot)?;
                let ports = balancer_ports::claims(spec, self.object, snapshot);
                self.claims.extend(ports.map(Claim::chosen));
            }
            // A Tunnel on a TCPEndpoint gets its port in `tunnels::attach`.
            Spec::Tunnel(_)
            | Spec::IpPolicy(_)
            | Spec::AddressPool(_)
            | Spec::BgpPeer(_)
            | Spec::Ingress(_)
            | Spec::Domain(_)
            | Spec::DomainReservation(_)
            | Spec::TrafficPolicy(_)
            | Spec::TunnelAccount(_)
            | Spec::PortReservation(_) => {}
        }
        Ok(())
    }

    /// For the fields of a Tunnel that only a connector can honour.
    fn check_without_gateway(&mut self, tunnel: &tunnel::Spec) -> Result<(), Problem> {
        if tunnel.api_key_secret().is_some() {
            (self.outcome).warn("spec.apiKeySecretRef: has no effect without a connector".into());
        }
        let tunnel::Spec::Port(tunnel) = tunnel else {
            return Ok(());
        };
        let complaint = tunnel.unforwardable(self.namespace());
        complaint.map_or(Ok(()), |it| Err(Problem::new(Reason::Invalid, it)))
    }

    fn ask_endpoint(
        &mut self,
        spec: &'a tcp_endpoint::Spec,
        snapshot: &Snapshot,
        reservations: &ReservationIndex<'a>,
        aliases: &mut Aliases<'a>,
    ) -> Result<(), Problem> {
        let (id, alias) = (self.id, (self.namespace(), spec.alias.as_str()));
        let owners = || {
            reservations
                .with_alias(alias)
                .filter_map(|(_, owner)| owner)
        };
        let owner = owners().find(|owner| *owner == id).or(owners().next());
        let owner = *aliases.entry(alias).or_insert(owner.unwrap_or(id));
        if owner != id {
            let message = format!(
                "spec.alias: \"{}\" belongs to {owner}; choose another alias",
                spec.alias
            );
            return Err(Problem::new(Reason::PortConflict, message));
        }
        let request = PortRequest {
            pool: spec.pool.as_deref(),
            port: spec.port,
            ..PortRequest::any(Protocol::Tcp, 0)
        };
        let named = reservations.with_alias(alias);
        let named = named.filter(|(_, owner)| owner.is_none_or(|owner| owner == id));
        let mut candidates: Vec<_> = named.map(|(reservation, _)| reservation).collect();
        // If the alias was changed to one with no reservation, the old reservation is renamed.
        if candidates.is_empty() {
            candidates.extend(reservations.owned_by(id));
        }
        self.claim_or_request(request, candidates.into_iter(), snapshot);
        Ok(())
    }

    /// Claims the port that was allocated for `request` before, or else queues it for allocation.
    pub(super) fn claim_or_request(
        &mut self,
        request: PortRequest<'a>,
        candidates: impl Iterator<Item = &'a Reservation>,
        snapshot: &Snapshot,
    ) {
        let fits = |port: &GrantedPort| {
            port.protocol == request.protocol
                && request.port.is_none_or(|number| number == port.port)
                && request
                    .address
                    .is_none_or(|address| address == port.address)
                && !snapshot.pool_excludes(request.pool, port.address)
        };
        let recorded = self.object.recorded.iter().filter(|port| {
            let is_same_entry =
                request.address.is_none() || port.service_port == request.service_port;
            port.allocated && is_same_entry && fits(port)
        });
        let reserved = candidates.map(|it| Claim::reserved(it, request.service_port));
        // Two leaders may each have made a reservation. Keep the one that the status shows.
        let reserved = reserved
            .filter(|claim| fits(&claim.port))
            .min_by_key(|claim| {
                let mut recorded = recorded.clone();
                !recorded.any(|port| port.listener() == claim.port.listener())
            });
        let is_deleted = |port: &&GrantedPort| {
            let id = reservation::id(port.listener());
            (snapshot.objects.get(&id)).is_none_or(|it| it.spec.is_err())
        };
        let remembered = || {
            let service_port = request.service_port;
            let port = *recorded.clone().find(is_deleted)?;
            Some(Claim::chosen(GrantedPort {
                service_port,
                ..port
            }))
        };
        match reserved.or_else(remembered) {
            Some(claim) => {
                let named = request
                    .service_port_name
                    .map(|it| (claim.port.listener(), it));
                self.service_port_names.extend(named);
                self.claims.push(claim);
            }
            None => self.port_requests.push(request),
        }
    }

    /// Refuses the object, which keeps the ports that it has and gains none.
    fn withdraw(&mut self, problem: Problem, reservations: &ReservationIndex<'a>) {
        self.spec = None;
        self.outcome.report(problem);
        // A pool's ports are decided in `edge_ports`.
        if self.id.kind == Kind::AddressPool {
            return;
        }
        let recorded = &self.object.recorded;
        self.claims = recorded.iter().copied().map(Claim::chosen).collect();
        for reservation in reservations.owned_by(self.id) {
            let is_same = |claim: &&mut Claim| claim.port.listener() == reservation.listener();
            match self.claims.iter_mut().find(is_same) {
                Some(claim) => claim.reservation = Some(reservation),
                None => {
                    let service_port = reservation.service_port.unwrap_or_default();
                    self.claims.push(Claim::reserved(reservation, service_port));
                }
            }
        }
        // A Tunnel's port that was not allocated belongs to a TCPEndpoint, which claims it.
        if self.id.kind == Kind::Tunnel {
            self.claims.retain(|claim| claim.port.allocated);
        }
    }
}

impl<'a> Claim<'a> {
    pub(super) fn chosen(port: GrantedPort) -> Self {
        Self {
            port,
            reservation: None,
            refusal: None,
        }
    }

    fn reserved(reservation: &'a Reservation, service_port: u16) -> Self {
        let Reservation {
            address,
            protocol,
            port,
            ..
        } = *reservation;
        Self {
            port: GrantedPort {
                allocated: true,
                ..GrantedPort::new(address, protocol, port, service_port)
            },
            reservation: Some(reservation),
            refusal: None,
        }
    }
}

impl PortRequest<'_> {
    pub(super) fn any(protocol: Protocol, service_port: u16) -> Self {
        Self {
            address: None,
            pool: None,
            port: None,
            former_port: None,
            protocol,
            service_port,
            service_port_name: None,
        }
    }
}

/// A misspelt name may have meant a private pool, so the object is closed until it is corrected.
pub fn check_pool_exists(pool: Option<&str>, snapshot: &Snapshot) -> Result<(), Problem> {
    let exists = |name| (snapshot.objects).contains_key(&Kind::AddressPool.id(Key::new("", name)));
    match pool {
        Some(name) if !exists(name) => Err(Problem::absence(
            Reason::AddressNotAllowed,
            format!("spec.pool: there is no AddressPool \"{name}\"; create it or correct the name"),
        )),
        _ => Ok(()),
    }
}
