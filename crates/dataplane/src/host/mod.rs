//! Follows the node's links, addresses, routes, neighbours and IPsec policies through netlink.

mod addresses;
mod floating_sources;
mod ipsec;
mod links;
mod lookup;
mod mtus;
mod neighbours;
mod nexthops;
mod overlay;
mod placements;
pub mod presence;
mod route;
mod routes;
mod rules;
mod state;
mod steering;
mod tables;
mod unheeded;
mod workers;

pub use self::links::{Kind, Link};
pub use self::lookup::{CLSACT_INGRESS, Neighbour, NextHop, TC_HEADER};
pub use self::overlay::FloatingPod;
pub use self::placements::Placer;
#[cfg(test)]
pub use self::routes::Route;
pub use self::routes::{BackendRoutes, FastSet, Refusal, Traffic, WayToWorker};
pub use self::state::{Changes, Host};
pub use self::steering::SnatSources;
