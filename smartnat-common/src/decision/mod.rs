//! The decisions about a packet that both the programs and `smartnat explain` make.
//!
//! They read the maps through [`lookup::Lookup`], and change nothing. A `tcp` argument is
//! [`flag::TCP`](crate::flow::flag::TCP) or zero.

pub mod backend;
pub mod backlog_search;
pub mod choice;
pub mod egress;
pub mod evict;
pub mod frontend;
pub mod limits;
pub mod lookup;
pub mod ports;
pub mod provisional;
pub mod replica;
#[cfg(test)]
mod tests;
pub mod victim;
