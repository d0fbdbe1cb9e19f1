//! The benchmark's wire. It hands frames to the node as a NIC would, and reports those that return.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "the kernel's helpers take raw pointers")]

mod layout;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::bindings::xdp_action::{XDP_ABORTED, XDP_DROP};
use aya_ebpf::helpers::{bpf_xdp_adjust_head, bpf_xdp_load_bytes};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::{DevMap, RingBuf};
use aya_ebpf::programs::XdpContext;

use crate::layout::{
    CLIENT_SIDE, ENVELOPE_HEADERS, FRAME_OFFSET, FRAME_V4, FRAME_V6, POD_SIDE, RECORD,
    RECORD_HEADER,
};

#[map]
static PORTS: DevMap = DevMap::with_max_entries(2, 0);

#[map]
static ARRIVALS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Takes a frame out of its envelope, and sends it to the side that the envelope names.
#[xdp]
fn inject(context: XdpContext) -> u32 {
    let mut side = [0];
    // SAFETY: the context is the kernel's, and no packet pointer is held across the call.
    let unwrap = || unsafe { bpf_xdp_adjust_head(context.ctx, FRAME_OFFSET as i32) } == 0;
    if load(&context, ENVELOPE_HEADERS, &mut side) && unwrap() {
        redirect(side[0])
    } else {
        XDP_DROP
    }
}

#[xdp]
fn client_sink(context: XdpContext) -> u32 {
    report(&context, CLIENT_SIDE)
}

#[xdp]
fn pod_sink(context: XdpContext) -> u32 {
    report(&context, POD_SIDE)
}

/// With `to_client`, the least that an XDP forwarder can do.
#[xdp]
fn to_pod(_: XdpContext) -> u32 {
    redirect(POD_SIDE)
}

#[xdp]
fn to_client(_: XdpContext) -> u32 {
    redirect(CLIENT_SIDE)
}

#[inline(always)]
fn redirect(side: u8) -> u32 {
    PORTS.redirect(side.into(), 0).unwrap_or(XDP_ABORTED)
}

#[inline(always)]
fn report(context: &XdpContext, side: u8) -> u32 {
    let mut record = [0; RECORD];
    let length = context.data_end() - context.data();
    let (header, frame) = record.split_at_mut(RECORD_HEADER);
    let loaded = match length {
        FRAME_V4 => load(context, 0, &mut frame[..FRAME_V4]),
        FRAME_V6 => load(context, 0, &mut frame[..FRAME_V6]),
        _ => false,
    };
    if loaded {
        header.copy_from_slice(&[side, length as u8]);
        // A full ring shows as lost packets.
        let _ = ARRIVALS.output::<[u8; RECORD]>(&record, BPF_RB_NO_WAKEUP.into());
    }
    XDP_DROP
}

#[inline(always)]
fn load(context: &XdpContext, offset: usize, into: &mut [u8]) -> bool {
    let (buffer, length) = (into.as_mut_ptr().cast(), into.len() as u32);
    // SAFETY: the helper writes at most `length` bytes, which `into` has.
    unsafe { bpf_xdp_load_bytes(context.ctx, offset as u32, buffer, length) == 0 }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
