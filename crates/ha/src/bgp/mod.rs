//! An announce-only BGP speaker. It dials its routers, and installs none of their routes.

mod dial;
mod last_error;
mod md5;
mod message;
mod next_hop;
mod notification;
mod open;
mod peer;
mod rib;
mod session;
mod speaker;
#[cfg(test)]
mod tests;
mod update;

pub use self::speaker::{Desired, run};
