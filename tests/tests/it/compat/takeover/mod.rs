//! The current agent takes over from a released one, under traffic.

mod cluster;
mod files;
mod objects;
mod pins;
mod site;

pub use self::site::Site;
