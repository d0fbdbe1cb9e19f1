//! What became of one object, across all nodes.

use std::net::IpAddr;
use std::sync::Arc;

use crate::plan::Backends;
use smartnat_api::details::PoolDetails;
use smartnat_api::kind::Id;
use smartnat_api::status::{GrantedPort, Reason};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Sorted by port.
    pub grants: Vec<Grant>,
    pub service_vip: Option<IpAddr>,
    /// The gravest thing that keeps a port from being served. The other ports are served.
    pub problem: Option<Problem>,
    /// Something was found for it that is not on record yet.
    pub is_waiting: bool,
    /// Ports on a new address for a LoadBalancer Service, which are granted once on record.
    pub offers: Vec<GrantedPort>,
    pub facts: Facts,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub port: GrantedPort,
    /// How far into its range it starts, when only a part of the range is granted.
    pub offset: u16,
    pub backends: Arc<Backends>,
    /// It stays on record and is not served, while a pool that may grant it is invalid.
    pub is_suspended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// Names the field, the value and the remedy.
    pub message: String,
    /// It is only that another object does not exist.
    pub is_absence: bool,
}

/// What only one kind has to show.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum Facts {
    #[default]
    None,
    Adopted,
    Users(Vec<Id>),
    Pool {
        details: Box<PoolDetails>,
        /// Primary addresses, to which `dedicated` does not apply.
        exempt: Vec<IpAddr>,
    },
}

impl Outcome {
    pub fn ports(&self) -> impl Iterator<Item = GrantedPort> {
        self.grants.iter().map(|grant| grant.port)
    }

    /// What goes on record: the granted ports and the offered ones, sorted.
    pub fn record(&self) -> Vec<GrantedPort> {
        let mut ports: Vec<_> = self.ports().chain(self.offers.iter().copied()).collect();
        ports.sort_unstable();
        ports
    }

    pub(super) fn report(&mut self, new: Problem) {
        if (self.problem.as_ref()).is_none_or(|old| new.reason < old.reason) {
            self.problem = Some(new);
        }
    }
}

impl Grant {
    pub(super) fn new(port: GrantedPort, offset: u16) -> Self {
        let backends = super::backends::NONE.clone();
        Self {
            port,
            offset,
            backends,
            is_suspended: false,
        }
    }
}

impl Problem {
    pub(super) fn new(reason: Reason, message: String) -> Self {
        Self {
            reason,
            message,
            is_absence: false,
        }
    }

    pub(super) fn absence(reason: Reason, message: String) -> Self {
        Self {
            reason,
            message,
            is_absence: true,
        }
    }
}
