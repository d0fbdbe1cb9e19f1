//! Certificates by ACME with HTTP-01, and the DNS check.
//!
//! Replicas agree through a [`Store`]. `state` and the modules that it uses decide, and take the time
//! as an argument. `service` does what they say.

mod authority;
mod dns_check;
mod fair;
mod folder;
mod options;
mod order;
mod record;
mod replicas;
mod resolver;
mod service;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod wanted;

pub use self::folder::Folder;
pub use self::options::Options;
pub use self::service::Service;
pub use self::state::Outcome;
pub use self::store::{Change, Data, Store, Stored};
