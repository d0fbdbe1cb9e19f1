//! The only modules that touch packet, map and helper pointers, each behind a safe interface.

#![expect(unsafe_code, reason = "the kernel's interface is raw pointers")]

pub mod fib;
pub mod frame;
pub mod function;
pub mod helpers;
pub mod maps;
pub mod ring;
pub mod shared;
pub mod skb;
pub mod slot;
mod statics;

/// The kernel lends `bpf_fib_lookup` only to programs under a GPL-compatible licence, and this is
/// how it spells MIT.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
