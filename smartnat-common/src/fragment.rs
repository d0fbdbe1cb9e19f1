//! What the programs keep about fragmented datagrams.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

/// The largest packet that can be buffered or split: a jumbo frame's.
pub const MAX_PACKET: usize = 9216;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DatagramKey {
    pub src: Ip6,
    pub dst: Ip6,
    pub id: u32,
    /// Zero for IPv6, whose fragments need not name it.
    pub protocol: u32,
}

/// The verdict on a datagram's first fragment, and the ports that later fragments lack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Datagram {
    pub verdict: u32,
    pub expires: u32,
    /// Replaces the sender's IP identification, which is no longer unique after NAT.
    pub id: u32,
    pub src_port: u16,
    pub dst_port: u16,
    pub object: u16,
    pub protocol: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EarlyKey {
    pub datagram: DatagramKey,
    /// A buffered fragment is reinjected only on the interface that it came in on.
    pub ingress: u32,
    pub index: u32,
}

/// A fragment that arrived before the first of its datagram.
#[repr(C)]
pub struct Early {
    pub expires: u32,
    pub length: u32,
    /// From the IP header on.
    pub packet: [u32; MAX_PACKET / 4],
}
