//! The rings that carry a trace and exported flows, and copying a packet into the first.

use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, xdp_md};
use aya_ebpf::helpers::generated as bpf;
use network_types::eth::EthHdr;
use smartnat_common::replica::Export;
use smartnat_common::trace::{CAPTURED, Event};

use super::skb::{Skb, bounded};
use super::statics::{EVENTS, EXPORTS};

/// Returns false if the ring is full. The reader polls, so it is never woken.
#[inline(always)]
pub fn publish(fill: impl FnOnce(&mut Event)) -> bool {
    let Some(mut entry) = EVENTS.reserve(0) else {
        return false;
    };
    // SAFETY: the ring's pages start as zeros, and any bytes are an `Event`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// Returns false if the ring is full. The kernel wakes the reader only if it has read all others.
#[inline(always)]
pub fn export(fill: impl FnOnce(&mut Export)) -> bool {
    let Some(mut entry) = EXPORTS.reserve(0) else {
        return false;
    };
    // SAFETY: the ring's pages start as zeros, and any bytes are an `Export`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(0);
    true
}

pub trait Capture: Copy {
    const IN_XDP: bool;

    /// Copies the start of an IP packet that claims this length, and returns how much it copied.
    /// Only TC sets `network`.
    fn copy(self, network: u32, length: u32, into: &mut [u8; CAPTURED]) -> u32;
}

#[derive(Clone, Copy)]
pub struct XdpCapture(pub(super) *mut xdp_md);

impl Capture for XdpCapture {
    const IN_XDP: bool = true;

    #[inline(always)]
    fn copy(self, _: u32, length: u32, into: &mut [u8; CAPTURED]) -> u32 {
        let Some(len) = bounded(length.min(CAPTURED as u32), CAPTURED) else {
            return 0;
        };
        // SAFETY: `into` has room for `len` bytes, and the context is this program's.
        let failed = unsafe {
            bpf::bpf_xdp_load_bytes(self.0, EthHdr::LEN as u32, into.as_mut_ptr().cast(), len)
        };
        if failed == 0 { len } else { 0 }
    }
}

impl Capture for Skb {
    const IN_XDP: bool = false;

    #[inline(always)]
    fn copy(self, network: u32, _: u32, into: &mut [u8; CAPTURED]) -> u32 {
        let len = self.len().saturating_sub(network).min(CAPTURED as u32);
        self.load_into(network, into, len).map_or(0, |()| len)
    }
}
