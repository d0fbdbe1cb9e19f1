//! Kernel helpers that take no pointer of ours.

use aya_ebpf::helpers::generated as bpf;

#[inline(always)]
pub fn nanos() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { bpf::bpf_ktime_get_coarse_ns() }
}

#[inline(always)]
pub fn exact_nanos() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { bpf::bpf_ktime_get_ns() }
}

/// The verifier inlines it as one load. [`nanos`] is a call, and changes only when this does.
#[inline(always)]
pub fn jiffies() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { bpf::bpf_jiffies64() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: it has no arguments.
    unsafe { bpf::bpf_get_prandom_u32() }
}

/// Returns the action that sends the packet out of this interface.
#[inline(always)]
pub fn redirect(ifindex: u32) -> i32 {
    // SAFETY: it takes only numbers.
    unsafe { bpf::bpf_redirect(ifindex, 0) as i32 }
}

/// Returns the TC action that has the packet arrive on this interface.
#[inline(always)]
pub fn redirect_in(ifindex: u32) -> i32 {
    // SAFETY: it takes only numbers.
    unsafe { bpf::bpf_redirect(ifindex, aya_ebpf::bindings::BPF_F_INGRESS.into()) as i32 }
}

/// As [`redirect`] in TC, but the kernel routes the packet and resolves its neighbour.
#[inline(always)]
pub fn redirect_via_kernel(ifindex: u32) -> i32 {
    // SAFETY: a null next hop of length zero asks the kernel to look one up.
    unsafe { bpf::bpf_redirect_neigh(ifindex, core::ptr::null_mut(), 0, 0) as i32 }
}
