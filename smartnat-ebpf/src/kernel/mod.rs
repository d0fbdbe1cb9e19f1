//! The only modules that touch packet, map and helper pointers, each behind a safe interface.

#![expect(unsafe_code, reason = "the kernel's interface is raw pointers")]

pub mod fib;
pub mod frame;
pub mod function;
pub mod helpers;
pub mod maps;
pub mod return_maps;
pub mod ring;
pub mod shared;
pub mod skb;
pub mod slot;
pub mod socket;
mod sockmap;
mod statics;
pub mod wire;

/// `bpf_fib_lookup` needs a GPL-compatible licence, and this is the kernel's name for MIT.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
