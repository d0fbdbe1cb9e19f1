//! The kernel's search for a listening socket.

use aya_ebpf::bindings::bpf_sk_lookup;
use aya_ebpf::programs::SkLookupContext;
use smartnat_common::TCP;
use smartnat_common::address::{Address, Ip6};
use smartnat_common::flow::Tuple;

use super::statics::LISTENERS;

const AF_INET6: u32 = 10;

pub struct Query(*mut bpf_sk_lookup);

macro_rules! field {
    ($query:expr, $($field:tt)*) => {
        // SAFETY: the context is valid while the program runs. The verifier allows only loads of
        // one field, which volatile ones remain.
        unsafe { (&raw const (*$query.0).$($field)*).read_volatile() }
    };
}

impl Query {
    #[inline(always)]
    pub const fn new(context: SkLookupContext) -> Self {
        Self(context.lookup)
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        field!(self, protocol) == TCP.into()
    }

    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        field!(self, family) == AF_INET6
    }

    /// The source port is left at zero.
    #[inline(always)]
    pub fn tuple<A: Address>(&self) -> Tuple<A> {
        let (src, dst) = if A::V6 {
            (
                core::array::from_fn(|i| field!(self, remote_ip6[i])),
                core::array::from_fn(|i| field!(self, local_ip6[i])),
            )
        } else {
            (
                [0, 0, 0, field!(self, remote_ip4)],
                [0, 0, 0, field!(self, local_ip4)],
            )
        };
        let address = |words: [u32; 4]| A::narrow(&bytemuck::cast::<_, Ip6>(words));
        Tuple {
            src: address(src),
            dst: address(dst),
            src_port: 0,
            dst_port: field!(self, local_port) as u16,
        }
    }

    /// Returns whether the edge has a listener of this family.
    #[inline(always)]
    pub fn choose_listener<A: Address>(&self) -> bool {
        LISTENERS.assign(self.0, A::V6.into())
    }
}
