//! A sockmap with values of eight bytes, which user space can read. aya's has values of four.

use core::ptr::{from_ref, null};

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_SOCKMAP;
use aya_ebpf::bindings::bpf_sk_lookup;
use aya_ebpf::helpers::generated as bpf;

/// The loader reads the map's definition from the types of these fields.
#[repr(C)]
pub struct SockMap<V, const N: usize> {
    r#type: *const [i32; BPF_MAP_TYPE_SOCKMAP as usize],
    key: *const u32,
    value: *const V,
    max_entries: *const [i32; N],
}

// SAFETY: nothing reads or writes the fields.
unsafe impl<V, const N: usize> Sync for SockMap<V, N> {}

impl<V, const N: usize> SockMap<V, N> {
    pub const fn new() -> Self {
        Self {
            r#type: null(),
            key: null(),
            value: null(),
            max_entries: null(),
        }
    }

    /// Makes the socket at `index` the result of the lookup. Returns whether there is one that fits.
    #[inline(always)]
    pub fn assign(&self, context: *mut bpf_sk_lookup, index: u32) -> bool {
        let map = from_ref(self).cast_mut().cast();
        // SAFETY: the verifier checks the map and the context, and that the socket is released.
        unsafe {
            let socket = bpf::bpf_map_lookup_elem(map, from_ref(&index).cast());
            if socket.is_null() {
                return false;
            }
            let outcome = bpf::bpf_sk_assign(context.cast(), socket, 0);
            bpf::bpf_sk_release(socket);
            outcome == 0
        }
    }
}
