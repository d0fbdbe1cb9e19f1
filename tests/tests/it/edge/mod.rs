//! The edge: hostnames on ports 80 and 443.

mod acme;
mod annotations;
mod handoff;
mod lab;
mod objects;
mod process;
