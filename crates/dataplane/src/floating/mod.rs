//! Floating addresses: those that smartnat announces itself, and that are on no interface.
//!
//! The election writes them through [`FloatingMaps`], from its own thread.

mod frames;
mod reflectors;
mod table;

pub use self::reflectors::Reflectors;
pub use self::table::FloatingMaps;
