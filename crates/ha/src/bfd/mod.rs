//! BFD (RFC 5880, 5881 and 5883). The agent brings a session Up, and the TC program keeps it there.

mod endpoint;
mod packet;
mod service;
mod session;
mod socket;
#[cfg(test)]
mod tests;

pub use self::service::{Service, Status};
