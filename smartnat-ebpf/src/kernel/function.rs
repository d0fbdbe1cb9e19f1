//! Functions that the verifier checks once, on their own, instead of on every path to them.
//!
//! Linux 6.1 allows calls eight deep, and the search for a source port uses all eight.

/// Declares a function that is generic over the address family, with one exported symbol for each.
///
/// The verifier takes an exported function's pointer as plain memory that may be null, and its
/// other arguments and its result as unknown numbers. `skb` passes the TC context first.
macro_rules! separate {
    (
        $(#[$doc:meta])*
        [$v4:ident, $v6:ident]
        $vis:vis fn $name:ident<A>(
            $([$skb:ident],)? $memory:ident: &mut $ty:ident<A> $(, $arg:ident: u32)* $(,)?
        ) -> $out:ty $body:block
    ) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(unsafe_code, reason = "the pointer crosses a call that the verifier checks")]
        $vis fn $name<A: smartnat_common::address::Address>(
            $($skb: $crate::kernel::skb::Skb,)? $memory: &mut $ty<A> $(, $arg: u32)*
        ) -> $out {
            #[inline(always)]
            #[deny(unsafe_code)]
            fn body<A: smartnat_common::address::Address>(
                $($skb: $crate::kernel::skb::Skb,)? $memory: &mut $ty<A> $(, $arg: u32)*
            ) -> $out $body

            $crate::kernel::function::separate!(@export $v4 Ip4 $ty $memory [$($skb)?] [$($arg)*]);
            $crate::kernel::function::separate!(@export $v6 Ip6 $ty $memory [$($skb)?] [$($arg)*]);

            let $memory = core::ptr::from_mut($memory);
            <$out>::from(if A::V6 {
                $v6($($skb.raw(),)? $memory.cast() $(, $arg)*)
            } else {
                $v4($($skb.raw(),)? $memory.cast() $(, $arg)*)
            })
        }
    };
    (@export $symbol:ident $family:ident $ty:ident $memory:ident [$($skb:ident)?] [$($arg:ident)*]) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $symbol(
            $($skb: *mut aya_ebpf::bindings::__sk_buff,)?
            $memory: *mut $ty<smartnat_common::address::$family>
            $(, $arg: u32)*
        ) -> u32 {
            // SAFETY: the only caller made it from a `&mut` of this family's type.
            let Some($memory) = (unsafe { $memory.as_mut() }) else {
                return 0;
            };
            body($($crate::kernel::skb::Skb::from_raw($skb),)? $memory $(, $arg)*).into()
        }
    };
}

pub(crate) use separate;
