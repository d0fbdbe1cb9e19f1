//! Reads the pinned maps for the diagnostic commands and the metrics. None of it needs a running
//! agent, or blocks one.

pub mod event;
pub mod flows;
pub mod kill;
mod maps;
mod names;
pub mod snat_pool;
pub(crate) mod table;
pub mod trace;

pub(crate) use self::maps::edge_ports;
pub use self::maps::{Maps, found};
pub use self::names::{Names, label};
pub use crate::encoding::protocol_number;
