//! Everything that talks to the API server: watches, status writes and Leases.

pub mod source;
pub mod status;
