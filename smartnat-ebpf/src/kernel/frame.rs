//! A packet in XDP, read and written in place.
//!
//! The IP header starts two bytes off a word boundary. Volatile accesses keep the compiler from
//! splitting or merging them, and x86-64 and arm64 take them unaligned.

use aya_ebpf::programs::XdpContext;

use super::fib::Context;
use super::ring::XdpCapture;
use super::wire::Wire;

pub struct Frame {
    context: XdpContext,
    start: usize,
    end: usize,
}

impl Frame {
    #[inline(always)]
    pub fn new(context: XdpContext) -> Self {
        Self {
            start: context.data(),
            end: context.data_end(),
            context,
        }
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        Context::new(self.context.ctx.cast())
    }

    #[inline(always)]
    pub fn capture(&self) -> XdpCapture {
        XdpCapture(self.context.ctx)
    }

    #[inline(always)]
    pub fn ifindex(&self) -> u32 {
        self.context.ingress_ifindex() as u32
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        // In 32 bits the compiler would subtract truncated pointers, which the verifier refuses.
        core::hint::black_box(self.end - self.start) as u32
    }

    #[inline(always)]
    pub fn half(&self, offset: u32) -> Option<u16> {
        // SAFETY: `span` has checked the bounds.
        self.span::<u16>(offset, 1)
            .map(|half| unsafe { half.read_volatile() })
    }

    #[inline(always)]
    pub fn update_half(&self, offset: u32, update: impl FnOnce(u16) -> u16) -> Option<()> {
        let half = self.span::<u16>(offset, 1)?;
        // SAFETY: `span` has checked the bounds.
        unsafe { half.write_volatile(update(half.read_volatile())) };
        Some(())
    }

    #[inline(always)]
    pub fn store<const N: usize>(&self, offset: u32, words: [u32; N]) -> Option<()> {
        let first = self.span::<u32>(offset, N)?;
        for (index, word) in words.into_iter().enumerate() {
            // SAFETY: `span` has checked the bounds.
            unsafe { first.add(index).write_volatile(word) };
        }
        Some(())
    }

    #[inline(always)]
    fn span<T>(&self, offset: u32, count: usize) -> Option<*mut T> {
        let first = self.start + offset as usize;
        (first + count * size_of::<T>() <= self.end).then_some(first as *mut T)
    }
}

impl Wire for Frame {
    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        let first = self.span::<u32>(offset, N)?;
        // SAFETY: `span` has checked the bounds.
        Some(core::array::from_fn(|index| unsafe {
            first.add(index).read_volatile()
        }))
    }
}
