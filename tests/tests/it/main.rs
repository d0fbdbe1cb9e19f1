//! Every integration test, in one binary so that it is linked once.

mod access;
mod budgets;
mod cli;
mod cluster;
mod compat;
mod corpus;
mod edge;
mod failover;
mod flows;
mod lab;
mod node;
mod operate;
mod outbound;
mod packages;
mod packets;
mod ports;
mod probes;
mod restart;
mod sizes;
mod vm_only;
