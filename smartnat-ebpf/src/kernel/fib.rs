//! Asks the kernel's routing and neighbour tables.

use core::ffi::c_void;

use aya_ebpf::bindings::{
    BPF_FIB_LKUP_RET_FWD_DISABLED, BPF_FIB_LKUP_RET_NO_NEIGH, BPF_FIB_LKUP_RET_NOT_FWDED,
    BPF_FIB_LKUP_RET_SUCCESS, BPF_FIB_LKUP_RET_UNREACHABLE, BPF_FIB_LKUP_RET_UNSUPP_LWT,
    BPF_FIB_LOOKUP_OUTPUT, bpf_fib_lookup, bpf_redir_neigh,
};
use aya_ebpf::helpers::generated as bpf;
use smartnat_common::address::Address;
use smartnat_common::bypass::Gateway;
use smartnat_common::flow::Tuple;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

/// Either hook's context.
#[derive(Clone, Copy)]
pub struct Context(*mut c_void);

/// Not an enum with fields: LLVM may spill those that a variant lacks, which the verifier refuses.
pub struct Route {
    pub outcome: Outcome,
    ifindex: u32,
    /// These two are valid if it is resolved.
    pub mac: [u8; 6],
    pub mtu: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Resolved,
    /// Only the kernel can take it from here: no neighbour yet, an encapsulating route, or
    /// forwarding is off and the helper will not look.
    Unresolved,
    Absent,
    /// A blackhole or a prohibition.
    Forbidden,
}

/// `bpf_fib_lookup` without its unions.
#[repr(C)]
struct Query {
    family: u8,
    protocol: u8,
    src_port: u16,
    dst_port: u16,
    /// In: a length to check, without which the MTU is not reported. Out: the MTU.
    mtu: u16,
    ifindex: u32,
    tos: u32,
    src: [u32; 4],
    dst: [u32; 4],
    vlan: u32,
    src_mac: [u8; 6],
    dst_mac: [u8; 6],
}

const _: () = assert!(size_of::<Query>() == size_of::<bpf_fib_lookup>());

impl Route {
    /// IPv6 takes a lookup's interface only as a preference, and may answer with another.
    #[inline(always)]
    pub const fn ifindex(&self) -> Option<u32> {
        match self.outcome {
            Outcome::Resolved | Outcome::Unresolved => Some(self.ifindex),
            Outcome::Absent | Outcome::Forbidden => None,
        }
    }
}

impl Context {
    #[inline(always)]
    pub(super) const fn new(context: *mut c_void) -> Self {
        Self(context)
    }
}

#[inline(always)]
pub const fn family<A: Address>() -> u8 {
    if A::V6 { AF_INET6 } else { AF_INET }
}

/// Returns the TC action that has the kernel resolve this neighbour, and send the packet to it.
#[inline(always)]
pub fn redirect_to<A: Address>(ifindex: u32, gateway: &Gateway<A>) -> i32 {
    const SIZE: usize = size_of::<bpf_redir_neigh>();
    const { assert!(size_of::<Gateway<A>>() >= SIZE) };
    let gateway = core::ptr::from_ref(gateway).cast_mut().cast();
    // SAFETY: `Gateway` starts with the helper's layout, and the helper only reads it.
    unsafe { bpf::bpf_redirect_neigh(ifindex, gateway, SIZE as i32, 0) as i32 }
}

/// Routes a packet, either `out` of this interface or as if it had come in on it.
#[inline(always)]
pub fn lookup<A: Address>(
    context: Context,
    tuple: &Tuple<A>,
    protocol: u8,
    ifindex: u32,
    out: bool,
) -> Route {
    let mut query = Query {
        family: family::<A>(),
        protocol,
        src_port: tuple.src_port.to_be(),
        dst_port: tuple.dst_port.to_be(),
        mtu: 1,
        ifindex,
        tos: 0,
        src: core::array::from_fn(|i| tuple.src.word(i)),
        dst: core::array::from_fn(|i| tuple.dst.word(i)),
        vlan: 0,
        src_mac: [0; 6],
        dst_mac: [0; 6],
    };
    let flags = if out { BPF_FIB_LOOKUP_OUTPUT } else { 0 };
    let size = size_of::<Query>() as i32;
    // SAFETY: `Query` has the helper's layout, and the context is this program's.
    let result = unsafe { bpf::bpf_fib_lookup(context.0, (&raw mut query).cast(), size, flags) };
    let (outcome, ifindex) = match result as u32 {
        BPF_FIB_LKUP_RET_SUCCESS => (Outcome::Resolved, query.ifindex),
        BPF_FIB_LKUP_RET_NO_NEIGH => (Outcome::Unresolved, query.ifindex),
        BPF_FIB_LKUP_RET_FWD_DISABLED | BPF_FIB_LKUP_RET_UNSUPP_LWT if out => {
            (Outcome::Unresolved, ifindex)
        }
        BPF_FIB_LKUP_RET_NOT_FWDED | BPF_FIB_LKUP_RET_UNREACHABLE => (Outcome::Absent, 0),
        _ => (Outcome::Forbidden, 0),
    };
    Route {
        outcome,
        ifindex,
        mac: query.dst_mac,
        // An MTU of 65,536 does not fit the field.
        mtu: if query.mtu <= 1 { u16::MAX } else { query.mtu },
    }
}
