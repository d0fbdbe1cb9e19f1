//! Pods, the choice among them, and the connections to them.

mod dial;
mod link;
mod pod;
mod service;

pub use self::dial::{Dialer, client_config};
pub use self::link::{Link, Outgoing};
pub use self::pod::Pod;
pub use self::service::Service;
