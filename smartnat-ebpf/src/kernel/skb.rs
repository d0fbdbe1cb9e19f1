//! A packet in TC, which need not be linear.

use core::hint::black_box;
use core::mem::MaybeUninit;

use aya_ebpf::bindings::bpf_adj_room_mode::BPF_ADJ_ROOM_MAC;
use aya_ebpf::bindings::{
    __sk_buff, BPF_F_ADJ_ROOM_ENCAP_L3_IPV4, BPF_F_ADJ_ROOM_ENCAP_L3_IPV6,
    BPF_F_ADJ_ROOM_ENCAP_L4_UDP, BPF_F_ADJ_ROOM_FIXED_GSO, BPF_F_INGRESS, BPF_F_MARK_MANGLED_0,
    BPF_F_PSEUDO_HDR, BPF_F_RECOMPUTE_CSUM,
};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::programs::TcContext;
use bytemuck::Pod;
use smartnat_common::checksum;

use super::fib::Context;
use super::wire::Wire;

/// Linux 6.1 sums no more bytes in one call.
pub const MAX_SUMMED: usize = 512;

#[derive(Clone, Copy)]
pub struct Skb(*mut __sk_buff);

macro_rules! fields {
    ($($field:ident)*) => {$(
        #[inline(always)]
        pub fn $field(self) -> u32 {
            // SAFETY: the context is valid while the program runs. Helpers change these fields.
            unsafe { (&raw const (*self.0).$field).read_volatile() }
        }
    )*};
}

/// Calls a helper that takes the context and numbers, and returns zero for success.
macro_rules! call {
    ($skb:expr, $helper:ident($($arg:expr),*)) => {
        // SAFETY: the context is valid while the program runs, and the kernel checks the rest.
        succeeded(unsafe { bpf::$helper($skb.0 $(, $arg)*) })
    };
}

#[inline(always)]
fn succeeded(result: i64) -> Option<()> {
    (result == 0).then_some(())
}

/// Checks `0 < len <= most` in a way that older verifiers can follow.
#[inline(always)]
pub(super) fn bounded(len: u32, most: usize) -> Option<u32> {
    let less_one = black_box(u64::from(len.wrapping_sub(1)));
    (less_one < most as u64).then(|| black_box(less_one) as u32 + 1)
}

impl Skb {
    #[inline(always)]
    pub const fn new(context: TcContext) -> Self {
        Self(context.skb.skb)
    }

    /// The verifier refuses any pointer that is not this program's context.
    #[inline(always)]
    pub const fn from_raw(context: *mut __sk_buff) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub const fn raw(self) -> *mut __sk_buff {
        self.0
    }

    #[inline(always)]
    pub const fn context(self) -> Context {
        Context::new(self.0.cast())
    }

    fields!(len pkt_type protocol vlan_present vlan_tci ifindex gso_size tc_index data data_end);

    #[inline(always)]
    pub fn load<T: Pod>(self, offset: u32) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        let (into, len) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
        // SAFETY: `into` has room for `len` bytes.
        succeeded(unsafe { bpf::bpf_skb_load_bytes(self.0.cast(), offset, into, len) })?;
        // SAFETY: the helper has filled it, and any bytes are a `Pod`.
        Some(unsafe { value.assume_init() })
    }

    /// Fills the first `len` bytes of `into`.
    #[inline(always)]
    pub fn load_into(self, offset: u32, into: &mut [u8], len: u32) -> Option<()> {
        let len = bounded(len, into.len())?;
        let into = into.as_mut_ptr().cast();
        // SAFETY: `into` has room for `len` bytes.
        succeeded(unsafe { bpf::bpf_skb_load_bytes(self.0.cast(), offset, into, len) })
    }

    /// The sum of `len` bytes for a checksum, read through `buffer`. `len` is a multiple of four.
    #[inline(always)]
    pub fn sum(self, offset: u32, buffer: &mut [u32; MAX_SUMMED / 4], len: u32) -> Option<u32> {
        self.load_into(offset, bytemuck::cast_slice_mut(buffer), len)?;
        let (len, none) = (bounded(len, MAX_SUMMED)?, core::ptr::null_mut());
        // SAFETY: `buffer` has `len` bytes, and nothing is subtracted from their sum.
        let sum = unsafe { bpf::bpf_csum_diff(none, 0, buffer.as_mut_ptr(), len, 0) };
        sum.try_into().ok()
    }

    /// Leaves `skb->csum` alone. For a change that a checksum field in the packet cancels out.
    #[inline(always)]
    pub fn store<T: Pod>(self, offset: u32, value: &T) -> Option<()> {
        self.write(offset, bytemuck::bytes_of(value), size_of::<T>() as u32, 0)
    }

    /// Also updates `skb->csum`, the sum of the whole packet under `CHECKSUM_COMPLETE`.
    #[inline(always)]
    pub fn store_summed<T: Pod>(self, offset: u32, value: &T) -> Option<()> {
        let len = size_of::<T>() as u32;
        self.write(offset, bytemuck::bytes_of(value), len, BPF_F_RECOMPUTE_CSUM)
    }

    /// Stores the first `len` bytes of `from`.
    #[inline(always)]
    pub fn store_from(self, offset: u32, from: &[u8], len: u32) -> Option<()> {
        self.write(
            offset,
            from,
            bounded(len, from.len())?,
            BPF_F_RECOMPUTE_CSUM,
        )
    }

    #[inline(always)]
    fn write(self, offset: u32, from: &[u8], len: u32, flags: u32) -> Option<()> {
        call!(
            self,
            bpf_skb_store_bytes(offset, from.as_ptr().cast(), len, flags.into())
        )
    }

    /// Updates a TCP, UDP or ICMP checksum, offloaded or not, for a `change` in the pseudo-header
    /// or in the data. For `udp`, an absent checksum stays absent.
    #[inline(always)]
    pub fn update_checksum(self, at: u32, change: u64, pseudo: bool, udp: bool) -> Option<()> {
        let flags =
            (u32::from(pseudo) * BPF_F_PSEUDO_HDR) | (u32::from(udp) * BPF_F_MARK_MANGLED_0);
        let change = checksum::fold(change).into();
        call!(self, bpf_l4_csum_replace(at, 0, change, flags.into()))
    }

    #[inline(always)]
    pub fn resize(self, len: u32) -> Option<()> {
        call!(self, bpf_skb_change_tail(len, 0))
    }

    #[inline(always)]
    pub fn prepend(self, len: u32) -> Option<()> {
        call!(self, bpf_skb_change_head(len, 0))
    }

    /// Makes it a packet of `length` undefined bytes after `network`, without checksum offload.
    ///
    /// Under `CHECKSUM_PARTIAL` the NIC would write a checksum into the new bytes. The kernel
    /// clears that state when the header that it points to is cut away.
    #[inline(always)]
    pub fn blank(self, network: u32, length: u32) -> Option<()> {
        const CUT: u16 = 512;
        self.resize(network + u32::from(CUT) + 64)?;
        self.cut(CUT)?;
        self.resize(network + length)
    }

    /// Removes bytes that follow the link-layer header.
    #[inline(always)]
    fn cut(self, len: u16) -> Option<()> {
        call!(
            self,
            bpf_skb_adjust_room(-i32::from(len), BPF_ADJ_ROOM_MAC, 0)
        )
    }

    /// Makes room for a UDP tunnel's headers after the link-layer one. Segments keep their size.
    #[inline(always)]
    pub fn push_tunnel(self, len: u16, is_ipv6: bool) -> Option<()> {
        let family = if is_ipv6 {
            BPF_F_ADJ_ROOM_ENCAP_L3_IPV6
        } else {
            BPF_F_ADJ_ROOM_ENCAP_L3_IPV4
        };
        let flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_ENCAP_L4_UDP | family;
        call!(
            self,
            bpf_skb_adjust_room(len.into(), BPF_ADJ_ROOM_MAC, flags.into())
        )
    }

    #[inline(always)]
    pub fn pop_tunnel(self, len: u16) -> Option<()> {
        let flags = BPF_F_ADJ_ROOM_FIXED_GSO.into();
        call!(
            self,
            bpf_skb_adjust_room(-i32::from(len), BPF_ADJ_ROOM_MAC, flags)
        )
    }

    #[inline(always)]
    pub fn set_tc_index(self, index: u32) {
        // SAFETY: the context is valid while the program runs, and TC may write this field.
        unsafe { (&raw mut (*self.0).tc_index).write_volatile(index) }
    }

    /// The MTU of the interface that the program runs on.
    #[inline(always)]
    pub fn link_mtu(self) -> u32 {
        let mut mtu = 0;
        // SAFETY: the context is valid while the program runs, and the helper writes one `u32`.
        unsafe { bpf::bpf_check_mtu(self.0.cast(), 0, &raw mut mtu, 0, 0) };
        mtu
    }

    #[inline(always)]
    pub fn pop_vlan(self) -> Option<()> {
        call!(self, bpf_skb_vlan_pop())
    }

    #[inline(always)]
    pub fn send_copy(self, ifindex: u32) -> Option<()> {
        call!(self, bpf_clone_redirect(ifindex, 0))
    }

    /// Queues a copy, as if it had just arrived on the same interface.
    #[inline(always)]
    pub fn reinject(self) -> Option<()> {
        let ifindex = self.ifindex();
        call!(self, bpf_clone_redirect(ifindex, BPF_F_INGRESS.into()))
    }
}

impl Wire for Skb {
    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        // Headers are nearly always in the linear part, where reading them needs no call.
        let first = self.data() as usize + (offset % 128) as usize;
        if offset >= 128 || first + 4 * N > self.data_end() as usize {
            return self.load(offset);
        }
        // SAFETY: the bounds have just been checked. As in `frame`, they may be unaligned.
        Some(core::array::from_fn(|index| unsafe {
            (first as *const u32).add(index).read_volatile()
        }))
    }
}
