//! The current agent takes over from a released one, under traffic.

pub mod api;
mod cluster;
mod files;
mod objects;
mod pins;
mod site;
mod slots;
mod tailnet;

pub use self::site::Site;
