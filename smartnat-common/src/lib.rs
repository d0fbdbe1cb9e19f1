//! What smartnat's eBPF programs and its agent agree on: the registry and the bytes of every map,
//! TCP state, checksums and hashes, and the decisions that the programs share with `explain`.
//!
//! This crate is internal. Its items change with the pinned layout and carry no promise.
//!
//! In every map an address is its octets, and a number is in the host's byte order.

#![no_std]

pub mod address;
pub mod backlog;
pub mod bfd;
pub mod budget;
pub mod bypass;
pub mod cache;
pub mod checksum;
pub mod clock;
pub mod counters;
pub mod decision;
pub mod floating;
pub mod flow;
pub mod fragment;
pub mod hash;
pub mod lifecycle;
pub mod maps;
pub mod node;
mod plain;
pub mod policy;
pub mod prefilter;
pub mod replica;
pub mod return_path;
pub mod rule;
pub mod scratch;
pub mod slots;
pub mod trace;

/// The version of the pinned layout. It changes with any key, value or hash in this crate.
pub const LAYOUT: u32 = 1;

/// The IP protocol numbers that a frontend can have.
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
