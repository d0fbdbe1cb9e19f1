//! Everything that talks to the API server.
//!
//! [`watch`] and [`status::writer`] serve every controller. [`source`], [`status::publisher`] and
//! [`reservations`] connect the compiler's index to them. Long-lived work is returned as futures,
//! which the caller runs.

pub mod client;
pub mod crds;
pub mod lease;
pub mod reservations;
pub mod source;
pub mod status;
pub mod stored;
pub mod trimmed;
pub mod watch;
