//! Addresses that smartnat announces itself, on several nodes.

mod agents;
mod bgp;
mod checks;
mod client_address;
mod drain;
mod hook;
mod lab;
mod layer2;
mod neighbours;
mod operate;
mod overlay;
mod peers;
mod relay;
mod replicas;
mod soak;
