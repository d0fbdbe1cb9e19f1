//! The TC actions that smartnat returns, besides redirects.

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_STOLEN, TC_ACT_UNSPEC};

/// Goes on to the next program on the hook, and then to the stack.
pub const NEXT: u32 = TC_ACT_UNSPEC.cast_unsigned();
/// Frees the packet.
pub const DISCARD: u32 = TC_ACT_SHOT.cast_unsigned();
/// Frees the packet, and tells its sender that it has left. After an error, the kernel would send no
/// more fragments of the datagram.
pub const CONSUME: u32 = TC_ACT_STOLEN.cast_unsigned();
