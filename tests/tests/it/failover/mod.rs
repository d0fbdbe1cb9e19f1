//! Addresses that smartnat announces itself, on several nodes.

mod agents;
mod checks;
mod drain;
mod lab;
mod layer2;
mod neighbours;
mod peers;
mod relay;
mod soak;
