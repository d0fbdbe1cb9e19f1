//! Floating addresses: those that smartnat announces itself, and that are on no interface.
//!
//! The election writes them through [`FloatingMaps`], from its own thread.

mod follower;
mod frames;
mod placements;
mod reflectors;
mod table;

pub(crate) use self::follower::Follower;
pub(crate) use self::placements::Placements;
pub use self::reflectors::Reflectors;
pub use self::table::FloatingMaps;
