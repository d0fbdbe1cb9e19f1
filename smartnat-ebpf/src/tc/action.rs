//! The TC actions that smartnat returns, besides redirects.

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_STOLEN, TC_ACT_UNSPEC};

/// Goes on to the next program on the hook, and then to the stack.
pub const NEXT: u32 = TC_ACT_UNSPEC.cast_unsigned();
/// Not one of the kernel's: the packet is the edge's, and is yet to be counted.
pub const TO_EDGE: u32 = 1 << 16;
/// Frees the packet.
pub const DISCARD: u32 = TC_ACT_SHOT.cast_unsigned();
/// Frees the packet, and tells its sender that it has left. After an error, the kernel would send no
/// more fragments of the datagram.
pub const CONSUME: u32 = TC_ACT_STOLEN.cast_unsigned();
