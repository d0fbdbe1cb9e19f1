//! Sends a frame that the agent has built.

use crate::kernel::skb::Skb;

/// The frame is followed by the ifindex to send it on. Returns zero if that interface took it.
#[inline(always)]
pub fn run(skb: Skb) -> i32 {
    let send = || {
        let length = skb.len().checked_sub(size_of::<u32>() as u32)?;
        let ifindex = skb.load(length)?;
        skb.resize(length)?;
        skb.send_copy(ifindex)
    };
    send().is_none().into()
}
