//! Computes the status of each object from the Plan and the dataplane's reports.

pub mod describe;
mod details;
pub mod index;
mod verdict;
