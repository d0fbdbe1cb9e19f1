//! Reading a packet in either hook.

pub trait Wire {
    /// `None` if the packet ends before the last of them.
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]>;
}
