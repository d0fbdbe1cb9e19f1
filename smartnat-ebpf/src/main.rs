//! smartnat's programs. TC is the complete path, and XDP the fast one for plain packets.
//!
//! Both parse a packet into a [`packet::Packet`], ask [`flows::decide`] for a verdict, and act on it.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "this target has no other compare-and-swap"
)]

mod flows;
mod kernel;
mod packet;
mod parse;
mod route;
mod tc;
mod verdict;
mod witness;
mod xdp;

use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};

use crate::kernel::frame::Frame;
use crate::kernel::skb::Skb;
use crate::parse::ETHERNET;

#[xdp]
pub fn sn_xdp(context: XdpContext) -> u32 {
    xdp::run(&Frame::new(context))
}

#[classifier]
pub fn sn_tc(context: TcContext) -> i32 {
    tc::run(Skb::new(context), ETHERNET)
}

/// For devices without an Ethernet header: TUN, WireGuard, IPIP.
#[classifier]
pub fn sn_tc_bare(context: TcContext) -> i32 {
    tc::run(Skb::new(context), 0)
}

/// Never attached. The agent runs it with a op in place of a packet.
#[classifier]
pub fn sn_tend(context: TcContext) -> i32 {
    flows::tend::run(Skb::new(context))
}

/// Has no instruction to leave by, so the verifier refuses any program that could get here.
#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
