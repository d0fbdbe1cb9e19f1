//! Follows the node's links, addresses, routes and neighbours through netlink.

mod addresses;
mod links;
mod lookup;
mod neighbours;
mod routes;
mod state;

pub use self::links::{Kind, Link};
pub use self::lookup::{Neighbour, NextHop};
pub use self::routes::Route;
pub use self::state::{Changes, Host};
