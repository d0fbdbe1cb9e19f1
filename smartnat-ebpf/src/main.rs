//! smartnat's programs. TC is the complete path, and XDP the fast one for plain packets.
//!
//! Both parse a packet into per-CPU scratch memory, get a verdict from [`flows`], and act on it.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "this target has no other compare-and-swap"
)]

mod flows;
mod header;
mod kernel;
mod lookup;
mod neighbour;
mod overlay;
mod packet;
mod parse;
mod return_path;
mod route;
mod tc;
mod trace;
mod transmit;
mod verdict;
mod xdp;

use aya_ebpf::macros::{classifier, sk_lookup, xdp};
use aya_ebpf::programs::{SkLookupContext, TcContext, XdpContext};

use crate::header::ETHERNET_LEN;
use crate::kernel::frame::Frame;
use crate::kernel::skb::Skb;
use crate::kernel::socket::Query;

/// The registry supplies the programs' names.
macro_rules! define_programs {
    (
        XDP = $xdp:ident,
        TC = $tc:ident,
        TC_L3 = $tc_l3:ident,
        TRANSMIT = $transmit:ident,
        GC = $gc:ident,
        IMPORT = $import:ident,
        ;
        WORKER_IN = $worker_in:ident,
        WORKER_OUT = $worker_out:ident,
        ;
        LOOKUP = $lookup:ident,
    ) => {
        #[xdp]
        pub fn $xdp(context: XdpContext) -> u32 {
            xdp::run(&Frame::new(context))
        }

        #[classifier]
        pub fn $tc(context: TcContext) -> i32 {
            tc::run(Skb::new(context), ETHERNET_LEN)
        }

        /// For devices without an Ethernet header: TUN, WireGuard, IPIP.
        #[classifier]
        pub fn $tc_l3(context: TcContext) -> i32 {
            tc::run(Skb::new(context), 0)
        }

        /// Never attached. The agent may open no packet socket, and runs this to send a frame.
        #[classifier]
        pub fn $transmit(context: TcContext) -> i32 {
            transmit::run(Skb::new(context))
        }

        /// Never attached. The agent runs it with a `FlowOp` in place of a packet.
        #[classifier]
        pub fn $gc(context: TcContext) -> i32 {
            flows::gc::run(Skb::new(context))
        }

        /// Never attached. The agent runs it with replicas in place of a packet.
        #[classifier]
        pub fn $import(context: TcContext) -> i32 {
            flows::import::run(Skb::new(context))
        }

        #[classifier]
        pub fn $worker_in(context: TcContext) -> i32 {
            tc::worker::requests(Skb::new(context))
        }

        #[classifier]
        pub fn $worker_out(context: TcContext) -> i32 {
            tc::worker::replies(Skb::new(context))
        }

        /// The kernel runs it when it looks for a listening socket.
        #[sk_lookup]
        pub fn $lookup(context: SkLookupContext) -> u32 {
            lookup::run(&Query::new(context))
        }
    };
}

smartnat_common::for_each_program!(define_programs);

/// An endless loop, so the verifier refuses any program that could panic.
#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
