//! The outbound tunnel: connectors at a home that admits nothing, and their gateway.

mod accounts;
mod carriers;
mod cluster;
mod common;
mod continuity;
mod manual;
mod protocol;
mod traffic;
