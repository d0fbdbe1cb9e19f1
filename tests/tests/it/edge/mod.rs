//! The edge: hostnames on ports 80 and 443.

mod annotations;
mod handoff;
mod lab;
mod objects;
mod process;
