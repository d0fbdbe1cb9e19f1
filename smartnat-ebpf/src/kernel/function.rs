//! BPF global functions, which the verifier checks once instead of on every path to them.
//!
//! Each call is a stack frame. `cargo xtask lint` allows six frames and 448 bytes.

/// What a global function can take or return, besides the context and one pointer.
pub trait Scalar {
    fn from_u32(number: u32) -> Self;
    fn into_u32(self) -> u32;
}

impl Scalar for u32 {
    #[inline(always)]
    fn from_u32(number: u32) -> Self {
        number
    }

    #[inline(always)]
    fn into_u32(self) -> u32 {
        self
    }
}

impl Scalar for bool {
    #[inline(always)]
    fn from_u32(number: u32) -> Self {
        number != 0
    }

    #[inline(always)]
    fn into_u32(self) -> u32 {
        self.into()
    }
}

/// Linux 6.1 requires a global function to return a number.
impl Scalar for () {
    #[inline(always)]
    fn from_u32(_: u32) {}

    #[inline(always)]
    fn into_u32(self) -> u32 {
        0
    }
}

/// Makes a function that is generic over the address family a global one, with a symbol for each
/// family. Call it with parentheses, so that rustfmt formats the function.
///
/// The parameters are an optional `Skb`, one `&mut`, and then [`Scalar`]s. The verifier takes the
/// reference as plain memory that may be null, and the scalars and the result as unknown numbers.
macro_rules! global_fn {
    (
        $(#[doc = $doc:literal])*
        #[symbols($v4:ident, $v6:ident)]
        $vis:vis fn $name:ident<A: $bound:ident>($skb:ident: $skb_ty:ident, $($rest:tt)*)
        $(-> $out:ty)? $body:block
    ) => {
        $crate::kernel::function::global_fn!(
            @define [$($doc)*] $v4 $v6 [$vis] $name $bound [$skb $skb_ty] [$($rest)*] [$($out)?] $body
        );
    };
    (
        $(#[doc = $doc:literal])*
        #[symbols($v4:ident, $v6:ident)]
        $vis:vis fn $name:ident<A: $bound:ident>($($rest:tt)*) $(-> $out:ty)? $body:block
    ) => {
        $crate::kernel::function::global_fn!(
            @define [$($doc)*] $v4 $v6 [$vis] $name $bound [] [$($rest)*] [$($out)?] $body
        );
    };
    (
        @define [$($doc:literal)*] $v4:ident $v6:ident [$vis:vis] $name:ident $bound:ident
        [$($skb:ident $skb_ty:ident)?]
        [$memory:ident: &mut $ty:ident<A> $(, $arg:ident: $arg_ty:ty)* $(,)?]
        [$($out:ty)?] $body:block
    ) => {
        $(#[doc = $doc])*
        #[inline(always)]
        #[allow(unsafe_code, reason = "the pointer crosses a call that the verifier checks")]
        $vis fn $name<A: $bound>(
            $($skb: $skb_ty,)? $memory: &mut $ty<A> $(, $arg: $arg_ty)*
        ) $(-> $out)? {
            #[inline(always)]
            #[deny(unsafe_code)]
            fn body<A: $bound>(
                $($skb: $skb_ty,)? $memory: &mut $ty<A> $(, $arg: $arg_ty)*
            ) $(-> $out)? $body

            $crate::kernel::function::global_fn!(@export $v4 Ip4 $ty $memory [$($skb)?] [$($arg)*]);
            $crate::kernel::function::global_fn!(@export $v6 Ip6 $ty $memory [$($skb)?] [$($arg)*]);

            let $memory = core::ptr::from_mut($memory);
            $crate::kernel::function::Scalar::from_u32(if A::V6 {
                $v6($($skb.raw(),)? $memory.cast() $(, $crate::kernel::function::Scalar::into_u32($arg))*)
            } else {
                $v4($($skb.raw(),)? $memory.cast() $(, $crate::kernel::function::Scalar::into_u32($arg))*)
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
            $(let $arg = $crate::kernel::function::Scalar::from_u32($arg);)*
            let result = body($($crate::kernel::skb::Skb::from_raw($skb),)? $memory $(, $arg)*);
            $crate::kernel::function::Scalar::into_u32(result)
        }
    };
}

/// Makes one global function for both address families. Its parameters are an optional `&`, and
/// then numbers.
macro_rules! shared_global_fn {
    (
        $(#[doc = $doc:literal])*
        #[symbol($symbol:ident)]
        $vis:vis fn $name:ident($memory:ident: &$ty:ident, $($arg:ident: u32),*) -> u32 $body:block
    ) => {
        $(#[doc = $doc])*
        #[inline(always)]
        #[allow(unsafe_code, reason = "the pointer crosses a call that the verifier checks")]
        $vis fn $name($memory: &$ty, $($arg: u32),*) -> u32 {
            #[inline(always)]
            #[deny(unsafe_code)]
            fn body($memory: &$ty, $($arg: u32),*) -> u32 $body

            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $symbol($memory: *const $ty, $($arg: u32),*) -> u32 {
                // SAFETY: the only caller made it from a reference.
                unsafe { $memory.as_ref() }.map_or(0, |$memory| body($memory, $($arg),*))
            }

            $symbol($memory, $($arg),*)
        }
    };
    (
        $(#[doc = $doc:literal])*
        #[symbol($symbol:ident)]
        $vis:vis fn $name:ident($($arg:ident: u32),*) -> u32 $body:block
    ) => {
        $(#[doc = $doc])*
        #[inline(always)]
        #[allow(unsafe_code, reason = "a global function needs a symbol")]
        $vis fn $name($($arg: u32),*) -> u32 {
            #[inline(always)]
            #[deny(unsafe_code)]
            fn body($($arg: u32),*) -> u32 $body

            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $symbol($($arg: u32),*) -> u32 {
                body($($arg),*)
            }

            $symbol($($arg),*)
        }
    };
}

pub(crate) use {global_fn, shared_global_fn};
