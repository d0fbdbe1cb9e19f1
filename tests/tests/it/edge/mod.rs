//! The edge: hostnames on ports 80 and 443.

mod acme;
mod annotations;
mod bad_input;
mod checkers;
pub mod common;
mod conformance;
mod continuity;
mod domains;
mod examples;
mod guards;
mod handoff;
mod lab;
mod mistakes;
mod objects;
mod policies;
mod process;
mod sources;
mod streams;
mod tls;
mod upstreams;
