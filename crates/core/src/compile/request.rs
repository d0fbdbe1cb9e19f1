//! What an object of any kind asks for.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use jiff::Timestamp;

use super::reservations::Reservations;
use super::{Outcome, Problem, Snapshot, balancers};
use crate::plan::Protocol;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::{Object, Spec};
use smartnat_api::reservation::{self, Reservation};
use smartnat_api::status::{GrantedPort, Reason};
use smartnat_api::{mapping, tcp_endpoint};

pub struct Request<'a> {
    pub id: &'a Id,
    pub object: &'a Object,
    /// `None` when it is refused as a whole, and only keeps the ports that it has.
    pub spec: Option<&'a Spec>,
    pub claims: Vec<Claim<'a>>,
    pub wishes: Vec<Wish<'a>>,
    pub outcome: Outcome,
}

/// A port whose number is known.
pub struct Claim<'a> {
    pub port: GrantedPort,
    pub reservation: Option<&'a Reservation>,
    pub refusal: Option<Reason>,
}

/// A port that needs a reservation. What is `None` may be anything.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub address: Option<IpAddr>,
    pub pool: Option<&'a str>,
    pub port: Option<u16>,
    pub protocol: Protocol,
    pub service_port: u16,
}

/// Who has each alias of each namespace.
type Aliases<'a> = HashMap<(&'a str, &'a str), &'a Id>;

impl<'a> Request<'a> {
    /// The oldest first, then by name. Every pass serves them in this order.
    pub fn all(snapshot: &'a Snapshot, reservations: &Reservations<'a>) -> Vec<Self> {
        let mut objects: Vec<_> = snapshot.objects.iter().collect();
        objects.sort_by_key(|(id, object)| {
            let created = object.created.unwrap_or(Timestamp::MAX);
            (created, &id.key.name, &id.key.namespace)
        });
        let mut aliases = Aliases::new();
        let requests = objects.into_iter().map(|(id, object)| {
            let mut request = Self {
                id,
                object,
                spec: object.spec.as_ref().ok(),
                claims: Vec::new(),
                wishes: Vec::new(),
                outcome: Outcome::default(),
            };
            if let Err(problem) = request.ask(snapshot, reservations, &mut aliases) {
                request.withdraw(problem, reservations);
            }
            request
        });
        let mut requests: Vec<_> = requests.collect();

        // A reservation that outlived its owner holds its port itself.
        let claims = requests.iter().flat_map(|request| &request.claims);
        let used: HashSet<_> = (claims.filter_map(|it| Some(it.reservation?.listener()))).collect();
        for request in &mut requests {
            if let Some(own) = request.object.reservation()
                && own.is_kept()
                && !used.contains(&own.listener())
            {
                request.claims.push(Claim::reserved(own, 0));
            }
        }
        requests
    }

    /// The namespace whose grants and quota apply.
    pub fn namespace(&self) -> &'a str {
        (self.object.reservation()).map_or(&self.id.key.namespace, |it| &it.namespace)
    }

    fn ask(
        &mut self,
        snapshot: &'a Snapshot,
        reservations: &Reservations<'a>,
        aliases: &mut Aliases<'a>,
    ) -> Result<(), Problem> {
        let invalid = |message: &String| Problem::new(Reason::Invalid, message.clone());
        match self.object.spec.as_ref().map_err(invalid)? {
            Spec::Mapping(spec) => self.ask_mapping(spec, snapshot, reservations)?,
            Spec::Endpoint(spec) => self.ask_endpoint(spec, snapshot, reservations, aliases)?,
            Spec::Tunnel(spec) if spec.endpoint.is_none() => {
                let wish = Wish::any(Protocol::Tcp, spec.service_port);
                self.wish(wish, reservations.owned_by(self.id), snapshot);
            }
            Spec::Balancer(spec) => {
                let ports = balancers::claims(spec, self.object, snapshot);
                self.claims.extend(ports.map(Claim::chosen));
            }
            _ => {}
        }
        Ok(())
    }

    fn ask_mapping(
        &mut self,
        spec: &mapping::Spec,
        snapshot: &Snapshot,
        reservations: &Reservations<'a>,
    ) -> Result<(), Problem> {
        let count = spec.ports.len();
        if let Some(limit) = snapshot.settings.max_ports.filter(|limit| count > *limit) {
            let message = format!(
                "spec.ports: has {count} entries and the agent's --max-ports-per-mapping is \
                 {limit}; split the Mapping"
            );
            return Err(Problem::new(Reason::Invalid, message));
        }
        for &address in &spec.addresses {
            for entry in &spec.ports {
                let Some(port) = entry.port else {
                    let wish = Wish {
                        address: Some(address),
                        ..Wish::any(entry.protocol, entry.service_port)
                    };
                    let owned = reservations.owned_by(self.id);
                    let owned = owned.filter(|it| it.service_port == Some(entry.service_port));
                    self.wish(wish, owned, snapshot);
                    continue;
                };
                self.claims.push(Claim::chosen(GrantedPort {
                    end_port: entry.end_port,
                    ..GrantedPort::new(address, entry.protocol, port, entry.service_port)
                }));
            }
        }
        // A port that the Mapping now names goes before an allocation that it had there.
        self.claims.sort_by_key(|claim| claim.port.allocated);
        Ok(())
    }

    fn ask_endpoint(
        &mut self,
        spec: &'a tcp_endpoint::Spec,
        snapshot: &Snapshot,
        reservations: &Reservations<'a>,
        aliases: &mut Aliases<'a>,
    ) -> Result<(), Problem> {
        let (id, alias) = (self.id, (self.namespace(), spec.alias.as_str()));
        let owners = || {
            reservations
                .with_alias(alias)
                .filter_map(|(_, owner)| owner)
        };
        let holder = owners().find(|owner| *owner == id).or(owners().next());
        let holder = *aliases.entry(alias).or_insert(holder.unwrap_or(id));
        if holder != id {
            let message = format!(
                "spec.alias: \"{}\" belongs to {holder}; choose another alias",
                spec.alias
            );
            return Err(Problem::new(Reason::PortConflict, message));
        }
        let wish = Wish {
            pool: spec.pool.as_deref(),
            port: spec.port,
            ..Wish::any(Protocol::Tcp, 0)
        };
        let named = reservations.with_alias(alias);
        let named = named.filter(|(_, owner)| owner.is_none_or(|owner| owner == id));
        let mut candidates: Vec<_> = named.map(|(reservation, _)| reservation).collect();
        // A new alias that nothing is reserved under renames the reservation.
        if candidates.is_empty() {
            candidates.extend(reservations.owned_by(id));
        }
        self.wish(wish, candidates.into_iter(), snapshot);
        Ok(())
    }

    /// Claims the port that a wish already has, if it has one.
    fn wish(
        &mut self,
        wish: Wish<'a>,
        candidates: impl Iterator<Item = &'a Reservation>,
        snapshot: &Snapshot,
    ) {
        let fits = |port: &GrantedPort| {
            port.protocol == wish.protocol
                && wish.port.is_none_or(|number| number == port.port)
                && wish.address.is_none_or(|address| address == port.address)
                && !snapshot.pool_excludes(wish.pool, port.address)
        };
        let recorded = self.object.recorded.iter().filter(|port| {
            let is_same_entry = wish.address.is_none() || port.service_port == wish.service_port;
            port.allocated && is_same_entry && fits(port)
        });
        let reserved = candidates.map(|it| Claim::reserved(it, wish.service_port));
        // Two leaders may each have made one. The one that users were told of stays.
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
            let service_port = wish.service_port;
            let port = *recorded.clone().find(is_deleted)?;
            Some(Claim::chosen(GrantedPort {
                service_port,
                ..port
            }))
        };
        match reserved.or_else(remembered) {
            Some(claim) => self.claims.push(claim),
            None => self.wishes.push(wish),
        }
    }

    fn withdraw(&mut self, problem: Problem, reservations: &Reservations<'a>) {
        self.spec = None;
        self.outcome.report(problem);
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
        // Such a port is a TCPEndpoint's, and the Tunnel only borrows it.
        if self.id.kind == Kind::Tunnel {
            self.claims.retain(|claim| claim.port.allocated);
        }
    }
}

impl<'a> Claim<'a> {
    fn chosen(port: GrantedPort) -> Self {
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

impl Wish<'_> {
    fn any(protocol: Protocol, service_port: u16) -> Self {
        Self {
            address: None,
            pool: None,
            port: None,
            protocol,
            service_port,
        }
    }
}
